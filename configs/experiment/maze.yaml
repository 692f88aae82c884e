# A puck learns a maze with no demonstration and no reset. For plain turns, add resets=turns.
task: maze
resets: curriculum
agent: {name: rlpd, hidden: [128, 128], batch_size: 128, discount: 0.98}
steps: 15000
