/* A request is the observation with its pictures, and the state. Its reply is the new state, the action and the logits. */
static float record[OBS + STATE + ACT + LOGITS] __attribute__((aligned(8)));
static float *next_logit;

#define REQUEST record
#define REQUEST_BYTES (sizeof(float) * (OBS + STATE))
#define REPLY (record + OBS)
#define REPLY_BYTES (sizeof(float) * (STATE + ACT + LOGITS))
#define ARGUMENTS record, record + OBS + STATE, record + OBS
#define FIRST_LOGIT (record + OBS + STATE + ACT)

void callpolicy(const float *obs, float *action, float *state);

void tracelogits(const float *values, int count)
{
    while (count--) *next_logit++ = *values++;
}
