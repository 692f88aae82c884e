/*
 * The client that makes a board an actor, from robotrl.
 *
 * Define ${P}_OBS_DIM and ${P}_ACT_DIM, include this file, and link with -lm. Call all of it from one thread:
 *
 *   static ${p}_client client;
 *   ${p}_start(&client, &task);                                    once
 *   ${p}_receive(&client, byte);                                   for each byte from the serial line
 *   byte = ${p}_transmit(&client);                                 while the line has room, until it gives -1
 *   status = ${p}_step(&client, obs, reward, ending, action);      at each tick
 *
 * It has no heap, and needs a little-endian core.
 */
#ifndef ${P}_ROBOTRL_H
#define ${P}_ROBOTRL_H

#include <math.h>
#include <stdint.h>
#include <string.h>

#if !defined(${P}_OBS_DIM) || !defined(${P}_ACT_DIM)
#error "define ${P}_OBS_DIM and ${P}_ACT_DIM before you include this file"
#endif
/* The most weights that a policy may have. Each takes 8 bytes of RAM. */
#ifndef ${P}_WEIGHTS
#define ${P}_WEIGHTS 6000
#endif
/* The most units in a layer, inputs included, and the most layers, the last included. */
#ifndef ${P}_WIDEST
#define ${P}_WIDEST 128
#endif
#ifndef ${P}_LAYERS
#define ${P}_LAYERS 4
#endif
/* The longest agent.action_history. */
#ifndef ${P}_HISTORY
#define ${P}_HISTORY 4
#endif
/* The steps that can wait for the host. With no room for another, the episode ends. */
#ifndef ${P}_BUFFERED_STEPS
#define ${P}_BUFFERED_STEPS 256
#endif
#if ${P}_LAYERS > 11 || ${P}_BUFFERED_STEPS < 4 || ${P}_WEIGHTS > 500000 || ${P}_OBS_DIM > ${P}_WIDEST
#error "${P}_LAYERS is at most 11, ${P}_BUFFERED_STEPS at least 4, ${P}_WEIGHTS at most 500000, and ${P}_WIDEST at least ${P}_OBS_DIM"
#endif
