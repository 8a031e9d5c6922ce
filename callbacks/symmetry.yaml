# Radial or mirror symmetry, and the error against the bump, ten times per decade of updates.
trainer:
  callbacks+:
    - class_path: SymmetryMonitor
      init_args: {per_decade: 10, first: 1}
