// Runs the policy at its rate. Fill in readSensors and drive, as the top comment of $name.h describes.
#define ${P}_SELF_TEST
#include <$name.h>

const unsigned long PERIOD_US = ${period_us}UL;

static bool running;
static unsigned long last_tick_us;
static $obs obs[${P}_OBS_DIM ? ${P}_OBS_DIM : 1];
$globals
static void readSensors() {
  for (int i = 0; i < ${P}_OBS_DIM; i++) obs[i] = 0;
}

static void drive(const float *action) {
  for (int i = 0; i < ${P}_ACT_DIM; i++) {
    Serial.print(' ');
    Serial.print(lroundf(action[i] * 1000.0f));
  }
  Serial.println("");
}

void setup() {
  Serial.begin(115200);
  running = ${p}_self_test() == 0;
  Serial.println(running ? "self-test passed" : "self-test failed");
  last_tick_us = micros();
}

void loop() {
  // The unsigned difference stays right when micros() wraps.
  const unsigned long elapsed_us = micros() - last_tick_us;
  if (!running || elapsed_us < PERIOD_US) return;
  // A missed tick is skipped, not made up in a burst.
  last_tick_us += elapsed_us - elapsed_us % PERIOD_US;

  float action[${P}_ACT_DIM];
  readSensors();
  running = ${p}_act_checked($arguments, action) == 0;
  drive(action);
  // The motors have the safe action, and keep it.
  if (!running) Serial.println("stopped: a value was not finite");
}
