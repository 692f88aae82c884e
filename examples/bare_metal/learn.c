/* Learns to swing a pendulum up, with no host and no heap. It prints the mean return of every 10 episodes. */
#include "board.h"
#include "learner.h"
#include "pendulum.h"

#ifndef EPISODES
#define EPISODES 100
#endif

static policy_learner learner;

int main(void)
{
    pendulum plant = {.mass = 1.0f, .seed = 1};
    float action[POLICY_ACT_DIM] = {0}, total = 0.0f;
    policy_start(&learner, 1);
    for (int episode = 1; episode <= EPISODES; episode++) {
        float reward = 0.0f;
        policy_ending ending = POLICY_GOES_ON;
        pendulum_reset(&plant);
        for (int step = 1; policy_learn(&learner, plant.obs, reward, ending, action) == POLICY_ACTING; step++) {
            total += reward = pendulum_step(&plant, action[0]);
            ending = step == PENDULUM_STEPS ? POLICY_TIME_LIMIT : POLICY_GOES_ON;
        }
        if (episode % 10 == 0) {
            total /= 10 * 1000; /* it prints thousandths */
            board_drive(&total, 1);
            total = 0.0f;
        }
    }
    return 0;
}
