
/*
 * `slope` is a function's derivative by each output, and that by each weight is added to `gradient`. With no
 * `gradient`, `slope` becomes the derivative by each input. `count` is the number of weights.
 */
static inline void ${p}_backward(const ${p}_shape *shape, const float *w, int count, const ${p}_pass *pass,
                                 float *slope, float *gradient)
{
    float below[${P}_WIDEST];
    int layer, i, j;
    for (layer = shape->layers; layer--;) {
        const int inputs = shape->size[layer], outputs = shape->size[layer + 1];
        const float *const x = pass->values[layer];
        float mean = 0.0f, along = 0.0f, scale = 1.0f;
        count -= (inputs + 1) * outputs;
        for (j = 0; gradient && j < outputs; j++) gradient[count + j] += slope[j];
        for (i = 0; i < inputs; i++) {
            const int first = count + (i + 1) * outputs;
            const float value = x[i], *row = w + first, *d = slope, *const end = slope + (outputs & ~7);
            float sum = 0.0f, *g = gradient ? gradient + first : 0;
            below[i] = 0.0f;
            if (layer && !(value > 0.0f)) continue;
            for (; d != end; d += 8, row += 8) {
                const float d0 = d[0], d1 = d[1], d2 = d[2], d3 = d[3], d4 = d[4], d5 = d[5], d6 = d[6], d7 = d[7];
                const float r0 = row[0], r1 = row[1], r2 = row[2], r3 = row[3];
                const float r4 = row[4], r5 = row[5], r6 = row[6], r7 = row[7];
                if (g) {
                    const float g0 = g[0], g1 = g[1], g2 = g[2], g3 = g[3], g4 = g[4], g5 = g[5], g6 = g[6], g7 = g[7];
                    g[0] = g0 + value * d0, g[1] = g1 + value * d1, g[2] = g2 + value * d2, g[3] = g3 + value * d3;
                    g[4] = g4 + value * d4, g[5] = g5 + value * d5, g[6] = g6 + value * d6, g[7] = g7 + value * d7;
                    g += 8;
                }
                if (layer || !g) sum += (r0 * d0 + r1 * d1 + (r2 * d2 + r3 * d3)) + (r4 * d4 + r5 * d5 + (r6 * d6 + r7 * d7));
            }
            for (j = 0; j < (outputs & 7); j++) {
                sum += row[j] * d[j];
                if (g) g[j] += value * d[j];
            }
            below[i] = sum, mean += sum, along += sum * value;
        }
        if (shape->norm && layer) {
            mean /= (float)inputs, along /= (float)inputs, scale = pass->scale[layer - 1];
        } else {
            mean = along = 0.0f;
        }
        for (i = 0; i < inputs; i++) slope[i] = (below[i] - mean - along * x[i]) * scale;
    }
}

/* The running statistics by which observations and rewards are scaled. */
typedef struct {
    float observations, mean[${P}_OBS_DIM], variance[${P}_OBS_DIM], least[${P}_OBS_DIM], greatest[${P}_OBS_DIM];
    float rewards, reward_size, largest_reward;
    /* What follows from them. */
    float scale[${P}_OBS_DIM], reward_scale;
} ${p}_statistics;

static inline void ${p}_refresh(${p}_statistics *s)
{
    const float usual = s->reward_size * ${P}_REWARD_STEPS;
    int i;
    for (i = 0; i < ${P}_OBS_DIM; i++) {
        const float span = s->greatest[i] - s->least[i];
        const int varies = span > 1e-12f && span > 4.8e-7f * fabsf(s->mean[i]);
        s->scale[i] = varies ? 1.0f / (sqrtf(s->variance[i]) + (span < 0.04f ? 0.25f * span : 0.01f)) : 0.0f;
    }
    s->reward_scale = 1.0f;
    if (${P}_SCALES_REWARDS && s->largest_reward > 1e-30f) {
        s->reward_scale /= usual > s->largest_reward ? usual : s->largest_reward;
    }
}

/* A spike counts only as a large value. Counts stop where a float could not add another share. */
static inline void ${p}_observe(${p}_statistics *s, const float *obs, const float *reward)
{
    int i;
    s->observations += s->observations < 1e5f ? 1.0f : 0.0f;
    for (i = 0; i < ${P}_OBS_DIM; i++) {
        const float reach = s->observations > 20.0f && s->scale[i] > 0.0f ? 3.0f * (s->greatest[i] - s->least[i]) : 1e15f;
        const float x = ${p}_clamp(obs[i], s->least[i] - reach, s->greatest[i] + reach), shift = x - s->mean[i];
        s->mean[i] += shift / s->observations;
        s->variance[i] += (shift * (x - s->mean[i]) - s->variance[i]) / s->observations;
        if (x < s->least[i] || s->observations < 1.5f) s->least[i] = x;
        if (x > s->greatest[i] || s->observations < 1.5f) s->greatest[i] = x;
    }
    if (reward) {
        const float size = ${p}_clamp(fabsf(*reward), 0.0f, 200.0f + 3.0f * s->largest_reward);
        s->rewards += s->rewards < 1e5f ? 1.0f : 0.0f;
        s->reward_size += (size - s->reward_size) / s->rewards;
        if (size > s->largest_reward) s->largest_reward = size;
    }
    ${p}_refresh(s);
}

static inline void ${p}_standardise(const ${p}_statistics *s, const float *obs, float *out)
{
    int i;
    for (i = 0; i < ${P}_OBS_DIM; i++) {
        const float span = s->greatest[i] - s->least[i];
        out[i] = (${p}_clamp(obs[i], s->least[i] - span, s->greatest[i] + span) - s->mean[i]) * s->scale[i];
    }
}

static inline float ${p}_scaled_reward(const ${p}_statistics *s, float reward)
{
    return s->reward_scale * ${p}_clamp(reward, -s->largest_reward, s->largest_reward);
}

typedef struct {
    ${p}_statistics statistics;
    float actor[${P}_ACTOR_WEIGHTS], critic[${P}_CRITICS][${P}_CRITIC_WEIGHTS];
    ${p}_pass pass, critic_pass;
    uint32_t seed, updates, refused;
    int running;
$members} ${p}_learner;

/* The actor's outputs. */
static inline const float *${p}_decide(${p}_learner *learner, const float *weights, const float *obs)
{
    ${p}_standardise(&learner->statistics, obs, learner->pass.values[0]);
    return ${p}_forward(&${p}_actor_shape, weights, &learner->pass);
}

$method
/* Starts from the exported weights. `seed` decides the exploration. */
static inline void ${p}_start(${p}_learner *learner, uint32_t seed)
{
    memset(learner, 0, sizeof *learner);
    memcpy(&learner->statistics, ${p}_first_statistics, sizeof ${p}_first_statistics);
    memcpy(learner->actor, ${p}_first_actor, sizeof learner->actor);
    memcpy(learner->critic, ${p}_first_critic, sizeof learner->critic);
    learner->seed = seed * 2654435761u << 1 | 1u;
    ${p}_refresh(&learner->statistics);
    ${p}_prepare(learner);
}

/* From [-1, 1] to the task's units, in place. */
static inline ${p}_status ${p}_give(${p}_status status, float *action)
{
    int i;
    if (status == ${P}_ACTING && !${p}_finite(action, ${P}_ACT_DIM)) status = ${P}_NOT_FINITE;
    for (i = 0; i < ${P}_ACT_DIM; i++) {
        const float *const units = ${p}_units + 4 * i;
        action[i] = status ? ${p}_safe_action[i] : ${p}_clamp(units[0] + units[1] * action[i], units[2], units[3]);
    }
    return status;
}

/* Acts with no exploration, and learns nothing. */
static inline ${p}_status ${p}_act(${p}_learner *learner, const float *obs, float *action)
{
    const float *const outputs = ${p}_decide(learner, learner->actor, obs);
    int i;
    for (i = 0; i < ${P}_ACT_DIM; i++) action[i] = tanhf(outputs[i]);
    return ${p}_give(${p}_finite(obs, ${P}_OBS_DIM) ? ${P}_ACTING : ${P}_NOT_FINITE, action);
}

/* Learns from the step that led to `obs`, whose `action` is as it was executed, and then explores. */
static inline ${p}_status ${p}_learn(${p}_learner *learner, const float *obs, float reward, ${p}_ending ending,
                                     float *action)
{
    const int stepped = learner->running;
    ${p}_status status = ${P}_NOT_FINITE;
    float executed[${P}_ACT_DIM];
    int i;
    if (${p}_finite(obs, ${P}_OBS_DIM) && (!stepped || ${p}_finite(&reward, 1) & ${p}_finite(action, ${P}_ACT_DIM))) {
        for (i = 0; i < ${P}_ACT_DIM; i++) {
            const float *const units = ${p}_units + 4 * i;
            const int varies = stepped && units[1] > 0.0f;
            executed[i] = varies ? ${p}_clamp((action[i] - units[0]) / units[1], -1.0f, 1.0f) : 0.0f;
        }
        ${p}_observe(&learner->statistics, obs, stepped ? &reward : 0);
        ${p}_take(learner, obs, stepped ? executed : 0, reward, ending > ${P}_TIME_LIMIT);
        status = ending == ${P}_GOES_ON ? ${P}_ACTING : ${P}_ENDED;
        if (!status) ${p}_explore(learner, obs, action);
    } else {
        learner->refused++;
    }
    status = ${p}_give(status, action);
    learner->running = !status;
    return status;
}

#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC pop_options
#endif

#endif
