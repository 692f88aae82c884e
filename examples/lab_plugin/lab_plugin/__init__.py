"""A lab's own arm, camera and input device. See docs/extending.md."""
