# A W&B sweep: `wandb sweep THIS_FILE`, then `wandb agent SWEEP_ID`. Each trial is a population,
# and is judged by its members' median loss on the validation sample. For one group's median,
# name its key in W&B, such as val_loss__median__gain_0p5. To sort or filter the trials, use the
# config's lr, weight_decay and optimizer, which have no dot.
project: lightning-perceptra
program: perceptra
method: bayes
run_cap: 40
metric: {name: val_loss, goal: minimize}
parameters:  # any option of `perceptra fit`
  model.lr: {distribution: log_uniform_values, min: 1.0e-4, max: 1.0e-1}
  model.weight_decay: {distribution: log_uniform_values, min: 1.0e-6, max: 1.0e-2}
  model.optimizer: {values: [momentum, adam]}
  trainer.max_steps: {value: 20000}
command:
  - ${program}
  - fit
  - --model=PerceptronModule
  - --model.width=128
  - --model.seeds=8
  - --model.schedule=cosine
  - --data=TeacherStudent
  - --data.n=40
  - ${args}
