observations: {state: [angle, speed]}
action: [torque]
reward: reward
terminated: done
episode: run
time: time
