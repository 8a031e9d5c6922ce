# Can a network that is able to express the 8 teeth of T⁴ find them?
model:
  class_path: SawtoothModule
  init_args:
    depth: ${data.init_args.k}
    width: 32
    optimizer: adam
    lr: 0.003
    schedule: cosine
    precision: float32
    seeds: 8
    grid: {init: [he, data_dependent]}
data:
  class_path: Sawtooth
  init_args: {k: 4, batch_size: 64}
trainer:
  max_steps: 20000
  callbacks+:
    - class_path: PiecesMonitor
