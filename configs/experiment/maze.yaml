# A puck learns a maze with no demonstration and no reset. For plain turns, add resets=turns.
task: maze
resets: curriculum
agent: {name: rlpd, hidden: [128, 128], batch_size: 128}
steps: 10000
