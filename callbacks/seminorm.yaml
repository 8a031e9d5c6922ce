# The seminorm and its bounds, ten times per decade of updates.
trainer:
  callbacks+:
    - class_path: SeminormMonitor
      init_args: {per_decade: 10, first: 1}
