/* For on_chip.py: a learning header on the pendulum, as a library. */
#include "learner.h"
#include "pendulum.h"

static policy_learner learner;
static pendulum plant;

void start(int seed)
{
    policy_start(&learner, (uint32_t)seed);
    plant.seed = (uint32_t)seed;
}

void learn(int episodes, float mass)
{
    float action[1] = {0};
    for (plant.mass = mass; episodes--;) {
        float reward = 0;
        int step = 0;
        pendulum_reset(&plant);
        while (!policy_learn(&learner, plant.obs, reward, step++ < PENDULUM_STEPS ? POLICY_GOES_ON : POLICY_TIME_LIMIT, action)) {
            reward = pendulum_step(&plant, action[0]);
        }
    }
}

/* The mean return from 200 fixed starts, with no exploration. */
float evaluate(float mass)
{
    pendulum test = {.mass = mass, .seed = 12345};
    float action[1], total = 0;
    for (int episode = 0; episode < 200; episode++) {
        pendulum_reset(&test);
        for (int step = 0; step < PENDULUM_STEPS; step++) {
            policy_act(&learner, test.obs, action);
            total += pendulum_step(&test, action[0]) / 200;
        }
    }
    return total;
}
