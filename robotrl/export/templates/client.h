
#define ${P}_INPUTS (${P}_OBS_DIM + ${P}_HISTORY * ${P}_ACT_DIM)
/* All that crosses the line is cut into pieces of 8 words, since a long frame would seldom survive noise. */
#define ${P}_PIECES(words) (((words) + 7) / 8)
#define ${P}_RECORD ${P}_PIECES(4 + ${P}_ACT_DIM + ${P}_OBS_DIM)
#define ${P}_CHUNKS ${P}_PIECES(${P}_WEIGHTS + 16 + 4 * ${P}_INPUTS)
#define ${P}_FRAME 41

typedef struct {
    const char *name; /* up to 31 letters, digits, - or _ */
    float rate_hz;
    float low[${P}_ACT_DIM], high[${P}_ACT_DIM], safe_action[${P}_ACT_DIM];
    uint32_t episode_steps; /* an episode's time limit */
    uint32_t simulated;     /* 1 if the firmware waits for ${p}_ready in mid-episode, which no robot can */
} ${p}_task;

typedef union { uint32_t word; float number; } ${p}_word;

typedef struct {
    ${p}_task task;
    /* The weights that act, and those that are arriving. */
    struct { uint32_t head[16]; float values[8 * ${P}_CHUNKS - 16]; } banks[2];
    uint32_t arrived[(${P}_CHUNKS + 63) / 32], active, active_sum, arriving_sum, chunks, checked, checksum;
    /* Records, as pieces. Those from `tail` to `head` are not yet on the host's disk. */
    ${p}_word ring[${P}_BUFFERED_STEPS * ${P}_RECORD][8];
    uint32_t tail, sent, head, resend_from, resend;
    uint32_t session[2], poll, polled, described, allowed, running, episode, position, version, seed;
    float history[${P}_HISTORY * ${P}_ACT_DIM + 1];
    ${p}_pass pass;
    uint8_t in[${P}_FRAME], out[2 * ${P}_FRAME + 2];
    int in_size, escaped, out_size, out_next;
} ${p}_client;

static inline void ${p}_start(${p}_client *client, const ${p}_task *task)
{
    memset(client, 0, sizeof *client);
    client->task = *task;
}

/* CRC-32, as zlib's. */
static inline uint32_t ${p}_checksum(uint32_t sum, const void *data, int size)
{
    static const uint32_t nibbles[16] = {
        0x00000000, 0x1db71064, 0x3b6e20c8, 0x26d930ac, 0x76dc4190, 0x6b6b51f4, 0x4db26158, 0x5005713c,
        0xedb88320, 0xf00f9344, 0xd6d6a3e8, 0xcb61b38c, 0x9b64c2b0, 0x86d3d2d4, 0xa00ae278, 0xbdbdf21c,
    };
    const uint8_t *byte = (const uint8_t *)data;
    for (sum = ~sum; size--; byte++) {
        sum = nibbles[(sum ^ *byte) & 15] ^ sum >> 4;
        sum = nibbles[(sum ^ (uint32_t)(*byte >> 4)) & 15] ^ sum >> 4;
    }
    return ~sum;
}

static inline void ${p}_expect(${p}_client *client, uint32_t sum, uint32_t chunks)
{
    memset(client->arrived, 0, sizeof client->arrived);
    client->arriving_sum = sum, client->chunks = chunks, client->checked = client->checksum = 0;
}

/* Checks one more chunk, so that no call takes long. New weights act only once all of them are right. */
static inline void ${p}_check_weights(${p}_client *client)
{
    const uint32_t next = client->checked;
    if (next == client->chunks || !(client->arrived[next / 32] >> next % 32 & 1)) return;
    client->checksum = ${p}_checksum(client->checksum, (uint8_t *)&client->banks[!client->active] + 32 * next, 32);
    if (++client->checked < client->chunks) return;
    if (client->checksum == client->arriving_sum) {
        client->active = !client->active, client->active_sum = client->checksum;
    } else {
        ${p}_expect(client, client->arriving_sum, client->chunks);
    }
}

static inline void ${p}_handle(${p}_client *client, uint8_t kind, const uint32_t *words)
{
    if (kind == 'D') {
        client->described = words[0] + 1;
    } else if (kind == 'N' && !client->session[0]) {
        /* A board has no entropy, so the host names this life of it, and with that its episodes. */
        client->session[0] = client->seed = words[0], client->session[1] = words[1];
    } else if (kind == 'W') {
        const uint32_t chunk = words[0] & 0xffff;
        if (words[0] >> 16 != client->arriving_sum >> 16 || chunk < client->checked || chunk >= client->chunks) return;
        memcpy((uint8_t *)&client->banks[!client->active] + 32 * chunk, words + 1, 32);
        client->arrived[chunk / 32] |= (uint32_t)1 << chunk % 32;
    } else if (kind == 'P') {
        client->poll = words[2], client->polled = 1;
        if (!words[0] || words[0] != client->session[0] || words[1] != client->session[1]) return;
        if (words[3] - client->tail <= client->sent - client->tail) client->tail = words[3];
        client->resend_from = words[4], client->resend = words[5], client->allowed = words[6];
        if (words[7] != client->arriving_sum && words[7] != client->active_sum && words[8] <= ${P}_CHUNKS) {
            ${p}_expect(client, words[7], words[8]);
        }
    }
}

/* Give it each byte from the host. Frames are SLIP's: a kind, 9 words and their checksum. */
static inline void ${p}_receive(${p}_client *client, uint8_t byte)
{
    if (byte == 0xc0) {
        uint32_t words[10];
        memcpy(words, client->in + 1, sizeof words);
        if (client->in_size == ${P}_FRAME && words[9] == ${p}_checksum(0, client->in, ${P}_FRAME - 4)) {
            ${p}_handle(client, client->in[0], words);
        }
        client->in_size = client->escaped = 0;
        ${p}_check_weights(client);
    } else if (byte == 0xdb) {
        client->escaped = 1;
    } else if (client->in_size <= ${P}_FRAME) {
        if (client->escaped) byte = byte == 0xdc ? 0xc0 : 0xdb;
        if (client->in_size < ${P}_FRAME) client->in[client->in_size] = byte;
        client->in_size++, client->escaped = 0;
    }
}

static inline void ${p}_send(${p}_client *client, uint8_t kind, uint32_t first, const void *rest)
{
    uint8_t frame[${P}_FRAME], *out = client->out;
    uint32_t sum;
    int i;
    frame[0] = kind, memcpy(frame + 1, &first, 4), memcpy(frame + 5, rest, 32);
    sum = ${p}_checksum(0, frame, ${P}_FRAME - 4), memcpy(frame + ${P}_FRAME - 4, &sum, 4);
    *out++ = 0xc0;
    for (i = 0; i < ${P}_FRAME; i++) {
        if (frame[i] == 0xc0 || frame[i] == 0xdb) *out++ = 0xdb, *out++ = frame[i] == 0xc0 ? 0xdc : 0xdd;
        else *out++ = frame[i];
    }
    *out++ = 0xc0;
    client->out_size = (int)(out - client->out), client->out_next = 0;
}

static inline void ${p}_send_description(${p}_client *client, uint32_t piece)
{
    const ${p}_task *const task = &client->task;
    uint32_t words[8 * ${P}_PIECES(20 + 3 * ${P}_ACT_DIM)] = {
        1, ${P}_OBS_DIM, ${P}_ACT_DIM, ${P}_HISTORY, ${P}_WEIGHTS, ${P}_WIDEST, ${P}_LAYERS, ${P}_BUFFERED_STEPS,
    };
    int i;
    words[8] = task->episode_steps, words[9] = task->simulated, memcpy(words + 10, &task->rate_hz, 4);
    for (i = 0; i < 31 && task->name[i]; i++) ((char *)(words + 12))[i] = task->name[i];
    memcpy(words + 20, task->low, sizeof task->low);
    memcpy(words + 20 + ${P}_ACT_DIM, task->high, sizeof task->high);
    memcpy(words + 20 + 2 * ${P}_ACT_DIM, task->safe_action, sizeof task->safe_action);
    if (piece < sizeof words / 32) ${p}_send(client, 'T', piece, words + 8 * piece);
}

/* The next byte for the host, or -1 if there is none for now. */
static inline int ${p}_transmit(${p}_client *client)
{
    if (client->out_next == client->out_size) {
        uint32_t piece = client->sent;
        ${p}_check_weights(client);
        while (client->resend && piece == client->sent) {
            if (client->resend & 1 && client->resend_from - client->tail < client->sent - client->tail) {
                piece = client->resend_from;
            }
            client->resend >>= 1, client->resend_from++;
        }
        if (piece != client->sent || (piece != client->head && !client->polled)) {
            client->sent += piece == client->sent;
            ${p}_send(client, 'R', piece, client->ring[piece % (${P}_BUFFERED_STEPS * ${P}_RECORD)]);
        } else if (client->polled) {
            const uint32_t *const map = client->arrived + client->checked / 32, shift = client->checked % 32;
            const uint32_t status[8] = {
                client->session[1], client->poll, client->tail, client->sent,
                client->running | (uint32_t)(client->sent != client->head) << 1, client->active_sum, client->checked,
                map[0] >> shift | map[1] << 1 << (31 - shift),
            };
            client->polled = 0;
            ${p}_send(client, 'S', client->session[0], status);
        } else if (client->described) {
            ${p}_send_description(client, client->described - 1);
            client->described = 0;
        }
    }
    return client->out_next < client->out_size ? client->out[client->out_next++] : -1;
}

/* Whether the host allows another step, and there is room to keep it. */
static inline int ${p}_ready(const ${p}_client *client)
{
    return client->allowed && client->active_sum && client->head - client->tail <= (${P}_BUFFERED_STEPS - 2) * ${P}_RECORD;
}

static inline void ${p}_record(${p}_client *client, uint32_t ending, const float *obs, float reward, const float *action)
{
    ${p}_word *const record = client->ring[client->head % (${P}_BUFFERED_STEPS * ${P}_RECORD)];
    record[0].word = client->episode, record[1].word = client->position++ << 4 | ending, record[3].number = reward;
    memcpy(record + 4, action, ${P}_ACT_DIM * sizeof *action);
    memcpy(record + 4 + ${P}_ACT_DIM, obs, ${P}_OBS_DIM * sizeof *obs);
    record[2].word = client->version;
    client->head += ${P}_RECORD;
}

/* The weights' head is their version, how they explore, and their shape. Then come 4 numbers for each observation. */
static inline int ${p}_choose(${p}_client *client, const float *obs, float *action)
{
    const uint32_t *const head = client->banks[client->active].head;
    const float *const table = client->banks[client->active].values, *outputs;
    float *const x = client->pass.values[0];
    const int history = (int)head[4] - ${P}_OBS_DIM;
    ${p}_shape shape;
    int i;
    shape.layers = (int)head[2], shape.norm = (int)head[3];
    for (i = 0; i <= shape.layers; i++) shape.size[i] = (int)head[4 + i];
    for (i = 0; i < ${P}_OBS_DIM; i++) {
        x[i] = (${p}_clamp(obs[i], table[4 * i], table[4 * i + 1]) - table[4 * i + 2]) * table[4 * i + 3];
    }
    for (i = 0; i < history; i++) x[${P}_OBS_DIM + i] = client->history[${P}_HISTORY * ${P}_ACT_DIM - history + i];
    outputs = ${p}_forward(&shape, table + 4 * ${P}_OBS_DIM, &client->pass);
    for (i = 0; i < ${P}_ACT_DIM; i++) {
        const float low = client->task.low[i], high = client->task.high[i];
        const float noise = expf(${p}_clamp(outputs[${P}_ACT_DIM + i], -20.0f, 2.0f)) * ${p}_normal(&client->seed);
        float unit = head[1] == 1 ? tanhf(outputs[i] + noise) : tanhf(outputs[i]) + noise;
        if (head[1] == 0) unit = ${p}_uniform(&client->seed);
        action[i] = ${p}_clamp(0.5f * (low + high) + 0.5f * (high - low) * unit, low, high);
    }
    client->version = head[0];
    return ${p}_finite(outputs, 2 * ${P}_ACT_DIM);
}

/*
 * Call it at each tick. It records the step that led to `obs`, whose `action` is as it was executed, and then
 * chooses the next. With no episode running it starts one, and reads neither `reward` nor `action`.
 */
static inline ${p}_status ${p}_step(${p}_client *client, const float *obs, float reward, ${p}_ending ending, float *action)
{
    enum { PAUSED = ${P}_PROTECTIVE_STOP + 1, INVALID };
    const int ready = ${p}_ready(client), last = (${P}_HISTORY - 1) * ${P}_ACT_DIM;
    uint32_t end = ending;
    int i;
    if (!${p}_finite(obs, ${P}_OBS_DIM)) end = INVALID;
    if (client->running) {
        if (!(${p}_finite(&reward, 1) && ${p}_finite(action, ${P}_ACT_DIM))) end = INVALID;
        if (!end && client->position >= client->task.episode_steps) end = ${P}_TIME_LIMIT;
        if (!end && !ready) end = PAUSED;
        ${p}_record(client, end, obs, reward, action);
        for (i = 0; i < ${P}_HISTORY * ${P}_ACT_DIM; i++) {
            const int entry = i < last ? 0 : i - last;
            const float low = client->task.low[entry], high = client->task.high[entry];
            client->history[i] = i < last ? client->history[i + ${P}_ACT_DIM]
                                          : (high > low ? (2.0f * action[entry] - low - high) / (high - low) : 0.0f);
        }
    } else if (!end && ready) {
        memset(client->history, 0, sizeof client->history);
        client->episode++, client->position = 0;
        ${p}_record(client, end, obs, 0.0f, client->task.safe_action);
    } else if (!end) {
        end = PAUSED;
    }
    if (!end && !${p}_choose(client, obs, action)) ${p}_record(client, end = INVALID, obs, 0.0f, client->task.safe_action);
    client->running = !end;
    if (!end) {
        client->allowed--;
        return ${P}_ACTING;
    }
    memcpy(action, client->task.safe_action, sizeof client->task.safe_action);
    return end == INVALID ? ${P}_NOT_FINITE : (end == PAUSED ? ${P}_WAITING : ${P}_ENDED);
}

#endif
