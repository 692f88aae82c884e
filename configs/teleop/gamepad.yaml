# A gamepad that SDL knows, such as an Xbox or PlayStation pad.
name: gamepad
