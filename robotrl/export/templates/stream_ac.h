    float obs[${P}_OBS_DIM], actor_trace[${P}_ACTOR_WEIGHTS], critic_trace[${P}_CRITIC_WEIGHTS];
/* ---- */
static inline void ${p}_prepare(${p}_learner *learner)
{
    (void)learner;
}

static inline float ${p}_value(${p}_learner *learner, const float *obs)
{
    ${p}_standardise(&learner->statistics, obs, learner->critic_pass.values[0]);
    return *${p}_forward(&${p}_critic_shape, learner->critic[0], &learner->critic_pass);
}

/* ObGD: a step along the trace that cannot overshoot. One that is not finite changes no weight. */
static inline int ${p}_bounded_step(float *w, float *trace, int count, float error, float caution)
{
    float bound = 0.0f, step;
    int i;
    for (i = 0; i < count; i++) bound += fabsf(trace[i]);
    bound *= ${P}_LEARNING_RATE * caution * (fabsf(error) > 1.0f ? fabsf(error) : 1.0f);
    if (!(${p}_finite(&bound, 1) && ${p}_finite(&error, 1))) {
        memset(trace, 0, (size_t)count * sizeof *trace);
        return 0;
    }
    step = ${P}_LEARNING_RATE * error / (bound > 1.0f ? bound : 1.0f);
    for (i = 0; i < count; i++) {
        w[i] += step * trace[i];
        /* Denormal numbers are slow. */
        trace[i] = fabsf(trace[i]) > 1e-30f ? trace[i] * (${P}_DISCOUNT * ${P}_TRACE_DECAY) : 0.0f;
    }
    return 1;
}

/* Stream AC(lambda): Elsayed, Vasan and Mahmood 2024. With no `action`, an episode starts. */
static inline void ${p}_take(${p}_learner *learner, const float *obs, const float *action, float reward, int terminated)
{
    if (action) {
        const float ahead = terminated ? 0.0f : ${P}_DISCOUNT * ${p}_value(learner, obs);
        const float error = ${p}_scaled_reward(&learner->statistics, reward) + ahead - ${p}_value(learner, learner->obs);
        const float *const outputs = ${p}_decide(learner, learner->actor, learner->obs);
        float slope[${P}_WIDEST] = {1.0f};
        int i, taken;
        ${p}_backward(&${p}_critic_shape, learner->critic[0], ${P}_CRITIC_WEIGHTS, &learner->critic_pass, slope,
                      learner->critic_trace);
        for (i = 0; i < ${P}_ACT_DIM; i++) {
            const float raw = atanhf(${p}_clamp(action[i], -${P}_LARGEST_ACTION, ${P}_LARGEST_ACTION));
            slope[i] = (raw - outputs[i]) / (${P}_EXPLORATION_STD * ${P}_EXPLORATION_STD);
        }
        ${p}_backward(&${p}_actor_shape, learner->actor, ${P}_ACTOR_WEIGHTS, &learner->pass, slope, learner->actor_trace);
        taken = ${p}_bounded_step(learner->critic[0], learner->critic_trace, ${P}_CRITIC_WEIGHTS, error, ${P}_CRITIC_CAUTION);
        taken &= ${p}_bounded_step(learner->actor, learner->actor_trace, ${P}_ACTOR_WEIGHTS, error, ${P}_ACTOR_CAUTION);
        learner->updates++, learner->refused += !taken;
    } else {
        memset(learner->actor_trace, 0, sizeof learner->actor_trace);
        memset(learner->critic_trace, 0, sizeof learner->critic_trace);
    }
    memcpy(learner->obs, obs, sizeof learner->obs);
}

static inline void ${p}_explore(${p}_learner *learner, const float *obs, float *action)
{
    const float *const outputs = ${p}_decide(learner, learner->actor, obs);
    int i;
    for (i = 0; i < ${P}_ACT_DIM; i++) action[i] = tanhf(outputs[i] + ${P}_EXPLORATION_STD * ${p}_normal(&learner->seed));
}
