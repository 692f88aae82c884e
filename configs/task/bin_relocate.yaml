# Carry a cube between two bins, with no resets.
name: bin_relocate
