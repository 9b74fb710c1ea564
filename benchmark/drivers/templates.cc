// A template-heavy unit, which the debug section links many times. Each copy announces itself to templates_main.cc.
#include <algorithm>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <regex>
#include <set>
#include <sstream>
#include <string>
#include <unordered_map>
#include <vector>

void announce(long (*work)(int));

namespace {

template <class Key>
Key makeKey(int n) {
  if constexpr (std::is_same_v<Key, std::string>) {
    return std::to_string(n * 7919 % 1009);
  } else {
    return Key(n * 7919 % 1009);
  }
}

template <class Key>
__attribute__((noinline)) long containers(int size) {
  std::vector<Key> keys;
  std::map<Key, std::deque<int>> ordered;
  std::unordered_map<Key, std::shared_ptr<std::set<int>>> hashed;
  for (int i = 0; i < size; i++) {
    keys.push_back(makeKey<Key>(i));
    ordered[keys.back()].push_back(i);
    auto& set = hashed[keys.back()];
    if (!set) set = std::make_shared<std::set<int>>();
    set->insert(i % 17);
  }
  std::stable_sort(keys.begin(), keys.end(), std::greater<>());
  std::ostringstream text;
  for (const Key& key : keys) text << key << ordered[key].size() << hashed[key]->size();
  return long(text.str().size());
}

long work(int size) {
  // The other instances never run, as most code of a large program does not.
  if (size < 0) return containers<double>(-size) + containers<short>(-size) + containers<unsigned long>(-size);
  std::regex word("[a-z]+([0-9]{2,})");
  return containers<int>(size) + containers<std::string>(size) + std::regex_search("key" + std::to_string(size), word);
}

const bool announced = (announce(work), true);

}  // namespace
