# The radial bump in 15 dimensions, with no regularisation.
model:
  class_path: PerceptronModule
  init_args:
    width: 2048
    bias: zero
    precision: float32
    seeds: 4
    variants:
      sgd: {optimizer: sgd, lr: 0.05}
      momentum: {optimizer: momentum, lr: 0.005}
      adam: {optimizer: adam, lr: 0.001}
data:
  class_path: RadialBump
  init_args: {dim: 15, n: 5000, batch_size: 50}
trainer:
  max_steps: 20000
  callbacks+:
    - class_path: SymmetryMonitor
      init_args: {radii: [1, 3, 5, 7]}
