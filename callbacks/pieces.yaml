# Affine pieces and the exact L¹ error, ten times per decade of updates.
trainer:
  callbacks+:
    - class_path: PiecesMonitor
      init_args: {per_decade: 10, first: 1}
