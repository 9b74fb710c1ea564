// Usage: text SEED ROUNDS. Runs the C++ library's templates, which are compiled
// with it, so that the benchmark can rename and edit them.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <map>
#include <queue>
#include <random>
#include <regex>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

using Words = std::vector<std::string>;

Words make_words(std::mt19937 &random, int count) {
  Words words(count);
  for (auto &word : words) {
    for (int n = 2 + random() % 6; n > 0; n--) word += char('a' + random() % 9);
    if (random() % 7 == 0) word += std::to_string(random() % 1000);
    if (random() % 23 == 0) word += "@host.org";
  }
  return words;
}

size_t search(const Words &words) {
  std::string text;
  for (auto &word : words) text += word + ' ';
  size_t sum = 0;
  for (auto pattern : {R"((\w+)@(\w+)\.org)", R"(\b[a-c]{2,3}(d|e)+)", R"([^ ]*\d\d+)", R"((a|bc|def)[g-i]?h)"}) {
    std::regex regex(pattern);
    for (std::sregex_iterator at(text.begin(), text.end(), regex), end; at != end; ++at) sum += at->length();
  }
  return sum;
}

size_t tally(Words words) {
  std::map<std::string, int> ordered;
  std::unordered_map<std::string, std::vector<int>> places;
  for (size_t i = 0; i < words.size(); i++) {
    ordered[words[i]]++;
    places[words[i].substr(0, 3)].push_back(i);
  }
  std::stable_sort(words.begin(), words.end(), [](auto &a, auto &b) { return a.size() < b.size(); });
  size_t sum = words.front().size() + ordered.size() + places.size();
  std::sort(words.begin(), words.end());
  return sum + (std::unique(words.begin(), words.end()) - words.begin());
}

size_t route(std::mt19937 &random, int nodes) {
  std::vector<std::deque<std::pair<int, int>>> roads(nodes);
  for (int i = 0; i < 6 * nodes; i++) {
    int to = random() % nodes, length = random() % 100;
    roads[i % nodes].emplace_back(to, length);
  }
  std::priority_queue<std::pair<int, int>> queue;
  std::set<int> done;
  size_t sum = 0;
  for (queue.emplace(0, 0); !queue.empty();) {
    auto [distance, node] = queue.top();
    queue.pop();
    if (!done.insert(node).second) continue;
    sum -= distance;
    for (auto [to, length] : roads[node]) queue.emplace(distance - length, to);
  }
  return sum;
}

int main(int argc, char **argv) {
  if (argc != 3) return 2;
  std::mt19937 random(atoi(argv[1]));
  size_t sum = 0;
  for (int round = atoi(argv[2]); round > 0; round--) {
    Words words = make_words(random, 3000);
    sum += search(Words(words.begin(), words.begin() + 300));
    sum += tally(words);
    sum += route(random, 2000);
  }
  printf("%zu\n", sum);
}
