/*
 * rlpd policy for pick_cube after 85 updates, from robotrl.
 *
 * void policy_act(const float obs[], float action[]), both in the task's own units
 *
 * obs[0..2]: tool_position
 * obs[3..5]: tool_velocity
 * obs[6..6]: gripper_width
 * obs[7..7]: gripper_command
 * obs[8..10]: cube_offset
 * action[0]: x, -1 to 1
 * action[1]: y, -1 to 1
 * action[2]: z, -1 to 1
 * action[3]: gripper, -1 closes, 0 stays, 1 opens
 *
 * Call it at 10 Hz.
 * An observation that is not finite gives the action nearest to zero.
 * Constants: 968 bytes for each source file that calls it.
 * Buffers: 88 bytes of stack.
 */
#ifndef POLICY_ROBOTRL_H
#define POLICY_ROBOTRL_H

#include <math.h>
#include <stdint.h>
#include <string.h>

#define POLICY_OBS_DIM 11
#define POLICY_ACT_DIM 4

static const float policy_obs_mean[11] = {
    5.5760753e-1f, -2.0907288e-2f, 1.3585928e-1f, 2.1417981e-2f, -1.2255779e-2f, -1.9993575e-3f, 6.85659e-2f,
    2.647059e-1f, -1.8305229e-2f, -4.6641354e-2f, -1.0771218e-1f
};
static const float policy_obs_scale[11] = {
    2.804211e+1f, 2.0397541e+1f, 1.3732078e+1f, 1.3331854e+1f, 1.520706e+1f, 8.586348e+0f, 3.9368942e+1f,
    1.0263472e+0f, 2.123324e+1f, 1.5362969e+1f, 1.2185243e+1f
};
static const float policy_action_centre[4] = {
    0.0e+0f, 0.0e+0f, 0.0e+0f, 0.0e+0f
};
static const float policy_action_radius[4] = {
    1.0e+0f, 1.0e+0f, 1.0e+0f, 1.0e+0f
};
static const float policy_action_low[4] = {
    -1.0e+0f, -1.0e+0f, -1.0e+0f, -1.0e+0f
};
static const float policy_action_high[4] = {
    1.0e+0f, 1.0e+0f, 1.0e+0f, 1.0e+0f
};
static const float policy_weight0[88] = {
    2.3133045e-2f, -5.869435e-2f, -8.437554e-2f, -1.5784882e-1f, -1.871387e-1f, -1.4308003e-1f,
    -1.7686978e-2f, -2.518298e-1f, 1.4358065e-1f, -2.6180896e-1f, 2.1753532e-1f, -2.1512538e-1f,
    -1.4706042e-1f, 4.645108e-2f, 6.311522e-2f, 5.363781e-2f, -2.4128595e-1f, -2.1878272e-1f, -4.4868156e-2f,
    -2.6188582e-1f, 1.7902534e-1f, -2.5318056e-1f, 1.9957073e-1f, -2.112228e-1f, -2.4611576e-1f,
    -1.2558378e-1f, 5.532924e-2f, -1.5779936e-1f, 1.4952634e-1f, -2.3751675e-1f, 3.1766206e-1f, -2.793472e-1f,
    -1.17934406e-1f, 2.3003615e-2f, 2.6790217e-1f, 2.483253e-1f, -1.3237113e-1f, -1.5178385e-1f,
    -2.2436918e-1f, 2.7676675e-1f, 1.0648539e-1f, 1.341086e-1f, -3.0069336e-1f, 1.02148585e-1f, 1.6421927e-2f,
    1.5959667e-1f, -1.3824375e-1f, 2.6603025e-1f, -4.131127e-2f, 1.7364062e-1f, -1.600922e-1f, 1.7685126e-1f,
    1.5389442e-1f, 8.918359e-2f, 1.520566e-1f, -3.2507008e-1f, 2.0432296e-1f, -2.1453544e-1f, -4.6122774e-2f,
    4.676979e-2f, 2.6247442e-1f, -2.138201e-1f, 2.8390566e-1f, 2.8957691e-2f, -4.6487205e-2f, -1.370275e-1f,
    -9.0334e-2f, -1.4199029e-1f, 8.9759715e-2f, 6.076138e-2f, 2.9247594e-1f, -6.466618e-2f, 7.5739935e-2f,
    9.647631e-2f, 2.78528e-1f, 4.8058752e-2f, 2.335343e-2f, 1.684647e-1f, 2.8883067e-1f, -6.96233e-2f,
    -7.408103e-2f, 2.6227945e-1f, -2.0149575e-1f, -3.0687702e-1f, 2.2202666e-1f, -1.2008809e-2f, 4.057028e-2f,
    -1.19007885e-1f
};
static const float policy_bias0[8] = {
    8.742586e-2f, -1.846961e-1f, 9.85397e-2f, 1.670426e-1f, 1.7685954e-1f, 1.3387589e-1f, -2.6180956e-1f,
    -2.207105e-1f
};
static const float policy_weight1[64] = {
    1.7066637e-1f, -3.1969103e-1f, -1.9544274e-1f, 1.4937896e-1f, -1.0685161e-1f, 2.19202e-2f, -3.184519e-1f,
    -1.0893682e-1f, 1.0715303e-1f, -1.9476694e-3f, 3.39808e-1f, 2.0243427e-2f, -2.9670185e-1f, -6.578901e-2f,
    -1.5520526e-1f, 1.595539e-1f, -2.8571832e-1f, -2.549995e-1f, 2.5592327e-1f, -1.6390456e-1f, -4.436749e-2f,
    9.383889e-2f, 2.3421374e-1f, 1.560639e-1f, -2.0529741e-1f, -2.6613942e-1f, -2.8453282e-1f, 1.6782151e-1f,
    9.2649e-2f, 2.345151e-1f, -8.750242e-3f, -3.7208363e-1f, 2.9624334e-1f, 1.7736552e-2f, -5.602047e-2f,
    -3.017898e-1f, -1.9209476e-1f, 3.722398e-1f, -1.6250673e-1f, 1.7951322e-1f, 2.7083826e-1f, 5.9067428e-2f,
    3.653408e-2f, -2.1118806e-1f, -2.2087488e-2f, 1.8997607e-1f, -2.6154682e-1f, -3.122431e-1f,
    -1.8649904e-1f, -1.10342965e-1f, 8.138971e-2f, -5.4278422e-2f, 2.906872e-1f, 3.6783162e-1f, -3.07487e-1f,
    -1.1384274e-1f, -6.905025e-2f, 2.1087529e-1f, 9.7783566e-2f, -1.8170963e-1f, -2.9600697e-2f,
    -4.579575e-2f, -2.9656515e-1f, -1.7052023e-1f
};
static const float policy_bias1[8] = {
    -7.53426e-2f, -4.7460265e-2f, -2.9673415e-1f, -2.9077834e-1f, -2.1216204e-2f, 1.6487818e-2f,
    -1.5349992e-1f, 9.391775e-2f
};
static const float policy_weight2[32] = {
    -3.1757313e-1f, -8.173646e-2f, 1.2992312e-1f, -2.4779518e-1f, -3.6887903e-2f, -1.9296534e-1f,
    1.045968e-1f, -2.0127913e-2f, 2.9258034e-1f, 2.4601188e-1f, -1.1792762e-1f, -2.8736195e-1f,
    -1.5599431e-1f, -2.876759e-1f, -8.103527e-2f, -1.8934831e-1f, 3.1309193e-1f, 2.4103362e-2f,
    -3.1830937e-1f, -1.8066142e-1f, 1.13373704e-1f, -1.1547553e-1f, 1.4869703e-1f, 1.5008004e-1f,
    -3.2704842e-1f, 2.2854322e-1f, 2.575862e-1f, -2.0066388e-1f, 2.0902988e-1f, 6.0324933e-2f, 2.0254242e-1f,
    2.7598647e-2f
};
static const float policy_bias2[4] = {
    2.9741302e-2f, 2.747895e-1f, 1.7342316e-1f, -1.9962001e-1f
};

/* Weights are stored input by input, so the inner loop runs over consecutive memory. */
static inline void policy_dense(const float *weight, const float *bias, const float *in, int inputs,
    float *out, int outputs)
{
    int i, j;
    for (j = 0; j < outputs; j++) out[j] = bias[j];
    for (i = 0; i < inputs; i++, weight += outputs) {
        const float x = in[i];
        for (j = 0; j < outputs; j++) out[j] += weight[j] * x;
    }
}

static inline void policy_relu(float *x, int size)
{
    int i;
    for (i = 0; i < size; i++) x[i] = x[i] < 0.0f ? 0.0f : x[i];
}

static inline void policy_layer_norm(float *x, int size)
{
    float mean = 0.0f, variance = 0.0f, scale;
    int i;
    for (i = 0; i < size; i++) mean += x[i];
    mean /= (float)size;
    for (i = 0; i < size; i++) variance += (x[i] - mean) * (x[i] - mean);
    scale = 1.0f / sqrtf(variance / (float)size + 1.0e-5f);
    for (i = 0; i < size; i++) x[i] = (x[i] - mean) * scale;
}

/* Reads the bits, because -ffast-math lets a compiler assume that every float is finite. */
static inline int policy_all_finite(const float *x, int size)
{
    int i;
    for (i = 0; i < size; i++) {
        uint32_t bits;
        memcpy(&bits, &x[i], sizeof bits);
        if ((bits & 0x7f800000u) == 0x7f800000u) return 0;
    }
    return 1;
}

static inline void policy_act(const float *obs, float *action)
{
    float a[11], b[11];
    int i, finite = policy_all_finite(obs, POLICY_OBS_DIM);
    for (i = 0; i < POLICY_OBS_DIM; i++) a[i] = (obs[i] - policy_obs_mean[i]) * policy_obs_scale[i];
    policy_dense(policy_weight0, policy_bias0, a, 11, b, 8);
    policy_layer_norm(b, 8);
    policy_relu(b, 8);
    policy_dense(policy_weight1, policy_bias1, b, 8, a, 8);
    policy_layer_norm(a, 8);
    policy_relu(a, 8);
    policy_dense(policy_weight2, policy_bias2, a, 8, b, 4);
    finite = finite && policy_all_finite(b, POLICY_ACT_DIM);
    for (i = 0; i < POLICY_ACT_DIM; i++) {
        float value = tanhf(b[i]);
        if (i == 3) value = value > 5.0e-1f ? 1.0f : (value < -5.0e-1f ? -1.0f : 0.0f);
        value = finite ? policy_action_centre[i] + policy_action_radius[i] * value : 0.0f;
        value = value < policy_action_low[i] ? policy_action_low[i] : value;
        action[i] = value > policy_action_high[i] ? policy_action_high[i] : value;
    }
}

#endif
