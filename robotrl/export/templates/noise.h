
/* xorshift32. Its state must not be 0. */
static inline uint32_t ${p}_random(uint32_t *seed)
{
    *seed ^= *seed << 13, *seed ^= *seed >> 17, *seed ^= *seed << 5;
    return *seed;
}

/* From -1 to 1. */
static inline float ${p}_uniform(uint32_t *seed)
{
    return (float)(int32_t)${p}_random(seed) * 4.656612873e-10f;
}

/* Marsaglia's polar method. */
static inline float ${p}_normal(uint32_t *seed)
{
    for (;;) {
        const float x = ${p}_uniform(seed), y = ${p}_uniform(seed), square = x * x + y * y;
        if (square > 0.0f && square < 1.0f) return x * sqrtf(-2.0f * logf(square) / square);
    }
}

static inline float ${p}_clamp(float x, float low, float high)
{
    return x < low ? low : (x > high ? high : x);
}

/* Reads the bits, because -ffast-math lets a compiler assume that every float is finite. */
static inline int ${p}_finite(const float *x, int size)
{
    uint32_t bits, carries = 0;
    while (size--) {
        memcpy(&bits, x++, sizeof bits);
        carries |= (bits & 0x7f800000u) + 0x00800000u;
    }
    return !(carries >> 31);
}

/* How the step that led to an observation ended its episode. */
typedef enum {
    ${P}_GOES_ON,
    ${P}_TIME_LIMIT, /* it was cut short, and could have gone on */
    ${P}_TERMINATED, /* the task is over, with no verdict */
    ${P}_SUCCEEDED,
    ${P}_FAILED,
    ${P}_PROTECTIVE_STOP /* your own limits stopped the robot */
} ${p}_ending;

/* What a step gives. With any but the first, the action is the safe one and no episode is running. */
typedef enum { ${P}_ACTING, ${P}_ENDED, ${P}_NOT_FINITE, ${P}_WAITING } ${p}_status;
