// Evaluates arithmetic expressions: those given as arguments, or with --selftest many random ones.
// Virtual calls, a switch and exceptions give the optimizer something to do.
#include <cctype>
#include <cstdint>
#include <iostream>
#include <memory>
#include <random>
#include <stdexcept>
#include <string>
#include <string_view>

namespace {

struct Node {
  virtual ~Node() = default;
  virtual uint64_t Value() const = 0;
};
using Tree = std::unique_ptr<Node>;

struct Number : Node {
  explicit Number(uint64_t value) : value(value) {}
  uint64_t Value() const override { return value; }
  uint64_t value;
};

struct Operation : Node {
  Operation(char sign, Tree left, Tree right) : sign(sign), left(std::move(left)), right(std::move(right)) {}
  uint64_t Value() const override {
    uint64_t a = left->Value(), b = right->Value();
    if (b == 0 && (sign == '/' || sign == '%')) throw std::domain_error("division by zero");
    switch (sign) {
      case '+': return a + b;
      case '-': return a - b;
      case '*': return a * b;
      case '/': return a / b;
      default: return a % b;
    }
  }
  char sign;
  Tree left, right;
};

class Parser {
 public:
  explicit Parser(std::string_view text) : rest_(text) {}

  Tree Parse() {
    Tree tree = Sum();
    if (Peek() != '\0') throw std::invalid_argument("expected an operator");
    return tree;
  }

 private:
  char Peek() {
    while (!rest_.empty() && rest_[0] == ' ') rest_.remove_prefix(1);
    return rest_.empty() ? '\0' : rest_[0];
  }
  char Take(std::string_view choices) {
    char next = Peek();
    if (choices.find(next) == std::string_view::npos) return '\0';
    rest_.remove_prefix(1);
    return next;
  }
  Tree Sum() {
    Tree tree = Product();
    while (char sign = Take("+-")) tree = std::make_unique<Operation>(sign, std::move(tree), Product());
    return tree;
  }
  Tree Product() {
    Tree tree = Operand();
    while (char sign = Take("*/%")) tree = std::make_unique<Operation>(sign, std::move(tree), Operand());
    return tree;
  }
  Tree Operand() {
    if (Take("(")) {
      Tree tree = Sum();
      if (!Take(")")) throw std::invalid_argument("expected )");
      return tree;
    }
    if (!std::isdigit(static_cast<unsigned char>(Peek()))) throw std::invalid_argument("expected a number");
    uint64_t value = 0;
    while (char digit = Take("0123456789")) value = value * 10 + (digit - '0');
    return std::make_unique<Number>(value);
  }

  std::string_view rest_;
};

std::string RandomExpression(std::minstd_rand& random, int depth) {
  if (depth == 0) return std::to_string(random() % 1000);
  std::string text = "(" + RandomExpression(random, depth - 1);
  text += "++++--**/%"[random() % 10];
  return text + RandomExpression(random, random() % depth) + ")";
}

void SelfTest() {
  std::minstd_rand random;
  uint64_t sum = 0, errors = 0;
  for (int i = 0; i < 20000; i++) {
    try {
      sum += Parser(RandomExpression(random, 5)).Parse()->Value();
    } catch (const std::domain_error&) {
      errors++;
    }
  }
  std::cout << "sum " << sum << ", " << errors << " divisions by zero\n";
}

}  // namespace

int main(int argc, char** argv) {
  for (int i = 1; i < argc; i++) {
    std::string_view argument = argv[i];
    try {
      if (argument == "--selftest") {
        SelfTest();
      } else {
        std::cout << Parser(argument).Parse()->Value() << "\n";
      }
    } catch (const std::exception& error) {
      std::cerr << argument << ": " << error.what() << "\n";
      return 1;
    }
  }
}
