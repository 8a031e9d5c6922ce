# Your own data: add --data.path FILE.
model:
  class_path: PerceptronModule
  init_args:
    width: 256
    optimizer: adam
    lr: 0.01
    schedule: cosine
    seeds: 8
data:
  class_path: Table
  init_args: {batch_size: 256}
trainer:
  max_steps: 20000
