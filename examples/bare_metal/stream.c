/* A pendulum whose policy runs here, and learns on the computer at the other end of the serial line. */
#include "board.h"
#include "pendulum.h"

#define ROBOTRL_OBS_DIM 3
#define ROBOTRL_ACT_DIM 1
#include "robotrl_client.h"

/* A robot leaves `simulated` at 0, and steps at each tick of its clock without asking robotrl_ready. */
static const robotrl_task task = {
    .name = "pendulum", .rate_hz = 20.0f, .low = {-2.0f}, .high = {2.0f}, .safe_action = {0.0f},
    .episode_steps = PENDULUM_STEPS, .simulated = 1,
};
static robotrl_client client;

int main(void)
{
    pendulum plant = {.mass = 1.0f, .seed = 1};
    float action[ROBOTRL_ACT_DIM] = {0}, reward = 0.0f;
    robotrl_start(&client, &task);
    pendulum_reset(&plant);
    for (;;) {
        int byte;
        while ((byte = board_read_byte()) >= 0) robotrl_receive(&client, (uint8_t)byte);
        while ((byte = robotrl_transmit(&client)) >= 0) board_write_byte(byte);
        if (!robotrl_ready(&client)) continue;
        if (robotrl_step(&client, plant.obs, reward, ROBOTRL_GOES_ON, action) == ROBOTRL_ACTING) {
            reward = pendulum_step(&plant, action[0]);
        } else {
            pendulum_reset(&plant);
        }
    }
}
