# The Gaussian exp(-π|x|²) in 10 dimensions.
model:
  class_path: PerceptronModule
  init_args:
    width: 256
    optimizer: adam
    lr: 0.003
    schedule: cosine
    seeds: 8
    grid: {weight_decay: [0, 1e-5]}
data:
  class_path: GaussianBarron
  init_args: {dim: 10, n: 4000, batch_size: 64}
trainer:
  max_steps: 20000
