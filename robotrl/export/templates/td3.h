    float target_actor[${P}_ACTOR_WEIGHTS], target_critic[2][${P}_CRITIC_WEIGHTS];
    /* Adam's two moments, and then the powers of its two rates of decay. */
    float actor_adam[2 * ${P}_ACTOR_WEIGHTS + 2], critic_adam[2][2 * ${P}_CRITIC_WEIGHTS + 2];
    float gradient[${P}_ACTOR_WEIGHTS > ${P}_CRITIC_WEIGHTS ? ${P}_ACTOR_WEIGHTS : ${P}_CRITIC_WEIGHTS];
    /* A ring of observations, each with the step that leaves it: 0 for none, 2 for one that terminates. */
    struct { float obs[${P}_OBS_DIM], action[${P}_ACT_DIM], reward; } replay[${P}_REPLAY];
    uint8_t leaves[${P}_REPLAY];
    uint32_t newest, filled, steps, stored, batch[${P}_BATCH_SIZE];
    float targets[${P}_BATCH_SIZE], credit;
/* ---- */
static inline void ${p}_prepare(${p}_learner *learner)
{
    int i;
    memcpy(learner->target_actor, learner->actor, sizeof learner->actor);
    memcpy(learner->target_critic, learner->critic, sizeof learner->critic);
    for (i = 0; i < 2; i++) {
        learner->actor_adam[2 * ${P}_ACTOR_WEIGHTS + i] = 1.0f;
        learner->critic_adam[0][2 * ${P}_CRITIC_WEIGHTS + i] = learner->critic_adam[1][2 * ${P}_CRITIC_WEIGHTS + i] = 1.0f;
    }
    learner->newest = ${P}_REPLAY - 1;
}

/* Steps against the gradient, clears it, and moves the target network. One that is not finite is refused. */
static inline void ${p}_adam(${p}_learner *learner, float *w, float *target, float *moments, int count, float rate)
{
    float *const gradient = learner->gradient, *const powers = moments + 2 * count, squares = 0.0f;
    int i;
    for (i = 0; i < count; i++) squares += gradient[i] * gradient[i];
    if (${p}_finite(&squares, 1)) {
        const float step = rate / (1.0f - (powers[0] *= 0.9f)), unbias = 1.0f / sqrtf(1.0f - (powers[1] *= 0.999f));
        /* Denormal numbers are slow. */
        if (powers[0] < 1e-9f) powers[0] = 0.0f;
        if (powers[1] < 1e-9f) powers[1] = 0.0f;
        for (i = 0; i < count; i++, moments += 2) {
            const float mean = moments[0] + 0.1f * (gradient[i] - moments[0]);
            const float square = moments[1] + 0.001f * (gradient[i] * gradient[i] - moments[1]);
            w[i] -= step * mean / (sqrtf(square) * unbias + 1e-8f);
            target[i] += ${P}_TARGET_RATE * (w[i] - target[i]);
            moments[0] = fabsf(mean) > 1e-30f ? mean : 0.0f, moments[1] = square > 1e-30f ? square : 0.0f;
        }
    } else {
        learner->refused++;
    }
    memset(gradient, 0, sizeof learner->gradient);
}

static inline float ${p}_q(${p}_learner *learner, const float *weights, const float *obs, const float *action)
{
    ${p}_standardise(&learner->statistics, obs, learner->critic_pass.values[0]);
    memcpy(learner->critic_pass.values[0] + ${P}_OBS_DIM, action, ${P}_ACT_DIM * sizeof *action);
    return *${p}_forward(&${p}_critic_shape, weights, &learner->critic_pass);
}

/* The n-step return from a slot, and the lower target critic's value at a smoothed action. */
static inline float ${p}_target(${p}_learner *learner, uint32_t slot)
{
    float total = 0.0f, weight = 1.0f, action[${P}_ACT_DIM], first, second;
    const float *outputs;
    int i;
    for (i = 0; i < ${P}_N_STEP && learner->leaves[slot]; i++, slot = (slot + 1) % ${P}_REPLAY) {
        total += weight * ${p}_scaled_reward(&learner->statistics, learner->replay[slot].reward);
        weight *= learner->leaves[slot] == 2 ? 0.0f : ${P}_DISCOUNT;
    }
    outputs = ${p}_decide(learner, learner->target_actor, learner->replay[slot].obs);
    for (i = 0; i < ${P}_ACT_DIM; i++) {
        const float noise = ${P}_TARGET_NOISE * ${p}_normal(&learner->seed);
        action[i] = tanhf(outputs[i]) + ${p}_clamp(noise, -${P}_TARGET_NOISE_CLIP, ${P}_TARGET_NOISE_CLIP);
        action[i] = ${p}_clamp(action[i], -1.0f, 1.0f);
    }
    first = ${p}_q(learner, learner->target_critic[0], learner->replay[slot].obs, action);
    second = ${p}_q(learner, learner->target_critic[1], learner->replay[slot].obs, action);
    return total + weight * (first < second ? first : second);
}

/* TD3: Fujimoto, van Hoof and Meger 2018. The networks take turns with one gradient, which saves memory. */
static inline void ${p}_update(${p}_learner *learner)
{
    float slope[${P}_WIDEST], action[${P}_ACT_DIM];
    uint32_t *const batch = learner->batch;
    int row, member, i;
    for (row = 0; row < ${P}_BATCH_SIZE; row++) {
        do batch[row] = ${p}_random(&learner->seed) % learner->filled;
        while (!learner->leaves[batch[row]]);
        learner->targets[row] = ${p}_target(learner, batch[row]);
    }
    for (member = 0; member < 2; member++) {
        float *const critic = learner->critic[member];
        for (row = 0; row < ${P}_BATCH_SIZE; row++) {
            const float q = ${p}_q(learner, critic, learner->replay[batch[row]].obs, learner->replay[batch[row]].action);
            slope[0] = (q - learner->targets[row]) / (float)${P}_BATCH_SIZE;
            ${p}_backward(&${p}_critic_shape, critic, ${P}_CRITIC_WEIGHTS, &learner->critic_pass, slope, learner->gradient);
        }
        ${p}_adam(learner, critic, learner->target_critic[member], learner->critic_adam[member], ${P}_CRITIC_WEIGHTS,
                  ${P}_LEARNING_RATE);
    }
    if (learner->updates++ % ${P}_ACTOR_INTERVAL) return;
    for (row = 0; row < ${P}_BATCH_SIZE; row++) {
        const float *const obs = learner->replay[batch[row]].obs, *const outputs = ${p}_decide(learner, learner->actor, obs);
        for (i = 0; i < ${P}_ACT_DIM; i++) action[i] = tanhf(outputs[i]);
        (void)${p}_q(learner, learner->critic[0], obs, action);
        slope[0] = -1.0f / (float)${P}_BATCH_SIZE;
        ${p}_backward(&${p}_critic_shape, learner->critic[0], ${P}_CRITIC_WEIGHTS, &learner->critic_pass, slope, 0);
        for (i = 0; i < ${P}_ACT_DIM; i++) {
            /* Far into the tanh no gradient would reach the actor. */
            const float beyond = outputs[i] - ${p}_clamp(outputs[i], -${P}_SATURATED, ${P}_SATURATED);
            slope[i] = slope[${P}_OBS_DIM + i] * (1.0f - action[i] * action[i]);
            slope[i] += ${P}_SATURATION_WEIGHT / (float)${P}_BATCH_SIZE * beyond;
        }
        ${p}_backward(&${p}_actor_shape, learner->actor, ${P}_ACTOR_WEIGHTS, &learner->pass, slope, learner->gradient);
    }
    ${p}_adam(learner, learner->actor, learner->target_actor, learner->actor_adam, ${P}_ACTOR_WEIGHTS,
              ${P}_ACTOR_LEARNING_RATE);
}

/* With no `action`, an episode starts. */
static inline void ${p}_take(${p}_learner *learner, const float *obs, const float *action, float reward, int terminated)
{
    const uint32_t slot = learner->newest;
    if (action) {
        memcpy(learner->replay[slot].action, action, sizeof learner->replay[slot].action);
        learner->replay[slot].reward = reward, learner->leaves[slot] = terminated ? 2 : 1;
        learner->stored++;
        if (learner->steps < ${P}_WARMUP_STEPS) learner->steps++;
        else learner->credit += ${P}_UPDATE_RATIO;
    }
    learner->newest = (slot + 1) % ${P}_REPLAY;
    learner->filled += learner->filled < ${P}_REPLAY;
    learner->stored -= learner->leaves[learner->newest] != 0;
    learner->leaves[learner->newest] = 0;
    memcpy(learner->replay[learner->newest].obs, obs, sizeof learner->replay[slot].obs);
    for (; learner->credit >= 1.0f && learner->stored; learner->credit -= 1.0f) ${p}_update(learner);
}

static inline void ${p}_explore(${p}_learner *learner, const float *obs, float *action)
{
    const float *const outputs = ${p}_decide(learner, learner->actor, obs);
    const int uniform = ${P}_STARTS_UNTRAINED && !learner->updates;
    int i;
    for (i = 0; i < ${P}_ACT_DIM; i++) {
        action[i] = uniform ? ${p}_uniform(&learner->seed)
                            : tanhf(outputs[i]) + ${P}_EXPLORATION_NOISE * ${p}_normal(&learner->seed);
    }
}
