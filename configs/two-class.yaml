# XOR in the plane with flipped labels: does the boundary follow the noise?
model:
  class_path: PerceptronModule
  init_args:
    width: 100
    loss: logistic
    lr: 0.01
    seeds: 8
    grid: {weight_decay: [0, 0.003]}
data:
  class_path: TwoClass
  init_args: {boundary: xor, n: 200, flip: 0.05}
trainer:
  max_steps: 20000
