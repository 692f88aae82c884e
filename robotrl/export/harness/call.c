/* Gives any exported header one signature. The header's names all hold an underscore, so these never clash. */
#if LOGITS
void tracelogits(const float *values, int count);
#define ${P}_TRACE tracelogits
#endif
#include "exported.h"

void callpolicy(const float *words, float *action, float *state)
{
#ifdef ${P}_OBS_DOUBLE
    const double *obs = (const double *)(const void *)words;
#else
    const float *obs = words;
#endif
#if STATE
#define WITHSTATE (${p}_state *)state,
#else
#define WITHSTATE
    (void)state;
#endif
#ifdef PICTURES
#define AT(offset) (const uint8_t *)words + offset
    const uint8_t *const pictures[] = {PICTURES};
    ${p}_act(WITHSTATE obs, pictures, action);
#else
    ${p}_act(WITHSTATE obs, action);
#endif
}
