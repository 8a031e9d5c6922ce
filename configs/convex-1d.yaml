# |x| with a gap: three optimizers, small and large gain, with and without weight decay.
model:
  class_path: PerceptronModule
  init_args:
    width: 200
    seeds: 16
    variants:
      sgd: {optimizer: sgd, lr: 0.01}
      momentum: {optimizer: momentum, lr: 0.01}
      adam: {optimizer: adam, lr: 0.001}
    grid: {gain: [0.5, 5], weight_decay: [0, 0.005]}
data:
  class_path: Convex1D
  init_args: {target: abs, n: 30}
trainer:
  max_steps: 120000  # lr × weight_decay × updates must be about 6 for the decay to finish
