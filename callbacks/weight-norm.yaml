# The weight norm by layer and the dead fraction, ten times per decade of updates.
trainer:
  callbacks+:
    - class_path: WeightNormMonitor
      init_args: {per_decade: 10, first: 1}
