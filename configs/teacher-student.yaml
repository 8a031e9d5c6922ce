# A wide student of a teacher with four neurons, in the plane.
model:
  class_path: PerceptronModule
  init_args:
    width: 128
    optimizer: adam
    lr: 0.01
    schedule: cosine
    seeds: 8
    grid: {weight_decay: [0, 0.001]}
data:
  class_path: TeacherStudent
  init_args: {dim: 2, teacher_width: 4, n: 40}
trainer:
  max_steps: 20000
