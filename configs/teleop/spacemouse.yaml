# A 3Dconnexion SpaceMouse; the episode buttons are the terminal's keys.
name: spacemouse
