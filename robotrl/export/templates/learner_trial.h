
/*
 * After a learning header, for the harness. With a first observation of 0 it acts. With 1 it fills replay with
 * made-up steps, and then takes the step that costs most. A refused update gives NaN.
 */
static ${p}_learner trial;

__attribute__((noinline)) void trial_step(const float *obs, float *action)
{
    (void)${p}_learn(&trial, obs, 0.5f, ${P}_GOES_ON, action);
}

static inline void trial_act(const float *given, float *action)
{
    float obs[${P}_OBS_DIM];
    int step, i;
    ${p}_start(&trial, 1);
    (void)${p}_act(&trial, given + 1, action);
    if (given[0] < 0.5f) return;
    for (step = 0; step < 40; step++) {
        for (i = 0; i < ${P}_OBS_DIM; i++) obs[i] = given[1 + i] * (1.0f + ${p}_uniform(&trial.seed));
#ifdef ${P}_REPLAY
        trial.steps = 0, trial.credit = -${P}_UPDATE_RATIO;
#endif
        (void)${p}_learn(&trial, obs, ${p}_uniform(&trial.seed), ${P}_GOES_ON, action);
    }
#ifdef ${P}_REPLAY
    trial.steps = ${P}_WARMUP_STEPS, trial.credit = 0.999f, trial.updates = 0;
#endif
    trial_step(given + 1, action);
    if (trial.refused || !trial.updates) action[0] = NAN;
}
