extern "C" int relax_often(int launches);

int main() { return relax_often(200); }
