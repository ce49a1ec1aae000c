#pragma once

#include <span>
#include <string>

namespace sluice {

// Joins workers' Prometheus texts into one in which each family appears once, as the format
// requires. Each sample gains the label `replica`: its text's position in `texts`.
std::string MergeExpositions(std::span<const std::string> texts);

}  // namespace sluice
