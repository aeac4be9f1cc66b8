// Empty on purpose. Every source includes this first, and g++ substitutes a precompiled header of
// the same name where the build has one that fits the flags. Where it has none, as with clang, a
// source gets only what it includes itself.
