/* Gymnasium's Pendulum-v1, which stands in for a robot. */
#include <math.h>
#include <stdint.h>

#define PENDULUM_STEPS 200
#define PI 3.14159265f

typedef struct { float mass, angle, speed, obs[3]; uint32_t seed; } pendulum;

static inline void pendulum_observe(pendulum *p)
{
    p->obs[0] = cosf(p->angle), p->obs[1] = sinf(p->angle), p->obs[2] = p->speed;
}

/* From -1 to 1. */
static inline float pendulum_draw(pendulum *p)
{
    p->seed = p->seed * 1664525u + 1013904223u;
    return (float)(p->seed >> 8) / 8388608.0f - 1.0f;
}

static inline void pendulum_reset(pendulum *p)
{
    p->angle = PI * pendulum_draw(p);
    p->speed = pendulum_draw(p);
    pendulum_observe(p);
}

/* Gives the reward. */
static inline float pendulum_step(pendulum *p, float torque)
{
    const float cost = p->angle * p->angle + 0.1f * p->speed * p->speed + 0.001f * torque * torque;
    p->speed = fminf(fmaxf(p->speed + 0.05f * (15.0f * sinf(p->angle) + 3.0f / p->mass * torque), -8.0f), 8.0f);
    p->angle += 0.05f * p->speed;
    p->angle -= p->angle >= PI ? 2.0f * PI : (p->angle < -PI ? -2.0f * PI : 0.0f);
    pendulum_observe(p);
    return -cost;
}
