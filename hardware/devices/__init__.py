"""A person's input devices: SpaceMouse, gamepad and keyboard."""
