// Prints a dtype in a program whose locale writes 1,024, as those of many countries do.
#include <hetstage.h>

#include <cstdio>
#include <locale>

struct Thousands : std::numpunct<char> {
  std::string do_grouping() const override { return "\3"; }
};

int main() {
  std::locale::global(std::locale(std::locale::classic(), new Thousands));
  const char* dtype = nullptr;
  return hetstage_dtype_resolve("S1024", &dtype, nullptr) || std::puts(dtype) < 0;
}
