// Usage: xml SEED ROUNDS. Makes up catalogues, then parses, validates, queries and prints them.
#include <libxml/HTMLparser.h>
#include <libxml/parser.h>
#include <libxml/xmlschemas.h>
#include <libxml/xpath.h>
#include <stdio.h>
#include <stdlib.h>

static const char schema_text[] =
    "<schema xmlns='http://www.w3.org/2001/XMLSchema'><element name='shop'><complexType><sequence>"
    "<element name='item' maxOccurs='unbounded'><complexType><sequence>"
    "<element name='name'><simpleType><restriction base='string'><pattern value='[a-z]+( &amp; [a-z]+)?'/>"
    "</restriction></simpleType></element><element name='price' type='decimal'/>"
    "<element name='sold' type='date' minOccurs='0' maxOccurs='9'/></sequence>"
    "<attribute name='number' type='positiveInteger'/></complexType></element></sequence></complexType>"
    "<unique name='numbers'><selector xpath='item'/><field xpath='@number'/></unique></element></schema>";

static const char *const queries[] = {
    "sum(//item[count(sold) > 1]/price)",
    "count(//item[contains(name, '&') and price < 300])",
    "count(//sold[substring(., 6, 2) = '03']/ancestor::item)",
    "string-length(translate(/shop/item[@number mod 7 = 3][last()]/name, 'abc', 'x'))",
};

static void write_word(FILE *out) {
  for (int left = 3 + rand() % 8; left > 0; left--) fputc('a' + rand() % 26, out);
}

static void write_catalogue(FILE *out) {
  fputs("<shop>\n", out);
  for (int number = 1; number <= 600; number++) {
    fprintf(out, " <item number='%d'><name>", number);
    write_word(out);
    if (rand() % 4 == 0) fputs(" &amp; ", out), write_word(out);
    fprintf(out, "</name><price>%d.50</price>", rand() % 900);
    for (int left = rand() % 4; left > 0; left--) fprintf(out, "<sold>2020-%02d-14</sold>", 1 + rand() % 12);
    fputs(rand() % 9 ? "</item>\n" : "<!-- low stock --></item>\n", out);
  }
  fputs("</shop>\n", out);
}

static void print_size(xmlDoc *document) {
  xmlChar *text;
  int size;
  xmlDocDumpFormatMemory(document, &text, &size, 1);
  printf("%d ", size);
  xmlFree(text);
}

static void query(xmlDoc *document) {
  xmlXPathContext *context = xmlXPathNewContext(document);
  for (size_t i = 0; i < sizeof queries / sizeof *queries; i++) {
    xmlXPathObject *answer = xmlXPathEvalExpression(BAD_CAST queries[i], context);
    printf("%.1f ", xmlXPathCastToNumber(answer));
    xmlXPathFreeObject(answer);
  }
  xmlXPathFreeContext(context);
}

int main(int argc, char **argv) {
  if (argc != 3) {
    fputs("usage: xml SEED ROUNDS\n", stderr);
    return 2;
  }
  srand(atoi(argv[1]));
  xmlSchema *schema = xmlSchemaParse(xmlSchemaNewMemParserCtxt(schema_text, sizeof schema_text - 1));
  xmlSchemaValidCtxt *validator = xmlSchemaNewValidCtxt(schema);
  for (int rounds = atoi(argv[2]); rounds > 0; rounds--) {
    char *text;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    write_catalogue(out);
    fclose(out);
    xmlDoc *document = xmlReadMemory(text, size, NULL, NULL, XML_PARSE_NONET);
    xmlDoc *page = htmlReadMemory(text, size, NULL, NULL, HTML_PARSE_NOERROR | HTML_PARSE_NONET);
    if (!document || !page || xmlSchemaValidateDoc(validator, document) != 0) return 1;
    query(document);
    print_size(document);
    print_size(page);
    putchar('\n');
    xmlFreeDoc(document);
    xmlFreeDoc(page);
    free(text);
  }
  return 0;
}
