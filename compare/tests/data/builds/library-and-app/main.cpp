int go();
int main() { return go(); }
