// The headers that most tests need.
#include "standard.h"

#include <filesystem>
#include <fstream>
#include <random>
#include <sstream>

#if __has_include(<gtest/gtest.h>)
#include <gtest/gtest.h>
#endif
