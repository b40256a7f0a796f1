int dep() { return 0; }
