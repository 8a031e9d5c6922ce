# The loss, the objective and the optimality gap, ten times per decade of updates.
trainer:
  callbacks+:
    - class_path: LossMonitor
      init_args: {per_decade: 10, first: 1}
