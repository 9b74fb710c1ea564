// Usage: protobuf SEED ROUNDS. Makes up schemas and messages, and takes them through the wire, text and JSON formats.
#include <google/protobuf/descriptor.pb.h>
#include <google/protobuf/dynamic_message.h>
#include <google/protobuf/text_format.h>
#include <google/protobuf/util/json_util.h>
#include <google/protobuf/util/message_differencer.h>

#include <cstdio>
#include <cstdlib>
#include <memory>
#include <string>

namespace pb = google::protobuf;
using Field = pb::FieldDescriptorProto;

static void require(bool holds) {
  if (!holds) std::exit(1);
}

static std::string word() {
  std::string text(3 + rand() % 20, ' ');
  for (char &letter : text) letter = 'a' + rand() % 26;
  return text;
}

// A type of the schema holds only those before it, so that messages end.
static pb::FileDescriptorProto make_schema() {
  static const Field::Type types[] = {Field::TYPE_INT32, Field::TYPE_SINT64, Field::TYPE_BOOL, Field::TYPE_STRING, Field::TYPE_STRING, Field::TYPE_MESSAGE};
  pb::FileDescriptorProto file;
  file.set_name("shop.proto");
  for (int i = 0; i < 8; i++) {
    pb::DescriptorProto *type = file.add_message_type();
    type->set_name("Type" + std::to_string(i));
    for (int number = 1; number <= 10; number++) {
      Field *field = type->add_field();
      field->set_name(word() + std::to_string(number));
      field->set_number(number);
      field->set_label(rand() % 3 ? Field::LABEL_OPTIONAL : Field::LABEL_REPEATED);
      field->set_type(types[rand() % (std::size(types) - (i == 0))]);
      if (field->type() == Field::TYPE_MESSAGE) field->set_type_name("Type" + std::to_string(rand() % i));
    }
  }
  return file;
}

static void fill(pb::Message *message) {
  const pb::Reflection *r = message->GetReflection();
  for (int i = 0; i < message->GetDescriptor()->field_count(); i++) {
    const pb::FieldDescriptor *field = message->GetDescriptor()->field(i);
    bool many = field->is_repeated();
    for (int left = many ? rand() % 5 : rand() % 4 > 0; left > 0; left--) {
      int number = rand();
      number >>= rand() % 31;
      switch (field->cpp_type()) {
        case pb::FieldDescriptor::CPPTYPE_INT32: many ? r->AddInt32(message, field, number) : r->SetInt32(message, field, number); break;
        case pb::FieldDescriptor::CPPTYPE_INT64: many ? r->AddInt64(message, field, -number) : r->SetInt64(message, field, -number); break;
        case pb::FieldDescriptor::CPPTYPE_BOOL: many ? r->AddBool(message, field, number % 2) : r->SetBool(message, field, number % 2); break;
        case pb::FieldDescriptor::CPPTYPE_STRING: many ? r->AddString(message, field, word()) : r->SetString(message, field, word()); break;
        default: fill(many ? r->AddMessage(message, field) : r->MutableMessage(message, field));
      }
    }
  }
}

// convert returns the size of a message in all formats. The wire format is the most used.
static size_t convert(const pb::Message &message) {
  std::unique_ptr<pb::Message> copy(message.New());
  std::string wire, text, json;
  for (int i = 0; i < 10; i++) require(message.SerializeToString(&wire) && copy->ParseFromString(wire));
  require(pb::TextFormat::PrintToString(*copy, &text) && pb::TextFormat::ParseFromString(text, copy.get()));
  require(pb::util::MessageToJsonString(*copy, &json).ok() && pb::util::JsonStringToMessage(json, copy.get()).ok());
  require(pb::util::MessageDifferencer::Equals(message, *copy));
  return wire.size() + text.size() + json.size();
}

int main(int argc, char **argv) {
  if (argc != 3) {
    std::fputs("usage: protobuf SEED ROUNDS\n", stderr);
    return 2;
  }
  srand(atoi(argv[1]));
  for (int rounds = atoi(argv[2]); rounds > 0; rounds--) {
    pb::FileDescriptorProto schema = make_schema();
    pb::DescriptorPool pool;
    const pb::FileDescriptor *file = pool.BuildFile(schema);
    require(file);
    pb::DynamicMessageFactory factory;
    // The schema is a message too, and has generated code.
    size_t size = convert(schema);
    for (int i = 0; i < file->message_type_count(); i++) {
      std::unique_ptr<pb::Message> message(factory.GetPrototype(file->message_type(i))->New());
      fill(message.get());
      size += convert(*message);
    }
    std::printf("%zu\n", size);
  }
  return 0;
}
