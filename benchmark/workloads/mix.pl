# Arguments: SEED ROUNDS. Regular expressions, hashes, objects, closures and the compiler.
my ($seed, $rounds) = @ARGV;
srand $seed;

sub word { join '', map { chr(97 + rand 9) } 0 .. 1 + rand 4 }

sub logs {
  my (%bytes, %visitors);
  for (1 .. 1500) {
    my $line = sprintf '10.0.%d.%d "GET /%s/%s.html" %d', rand 4, rand 200, word(), word(), rand 9000;
    my ($host, $path, $size) = $line =~ m{^([\d.]+) "(?:GET|PUT) (\S+)" (\d+)$} or die "no match: $line";
    $path =~ s{/(\w)(\w*)}{/\u$1@{[length $2]}}g;
    $bytes{ (split m{/}, $path)[1] } += $size;
    push @{ $visitors{$host} }, lc $path;
  }
  my ($top) = sort { $bytes{$b} <=> $bytes{$a} or $a cmp $b } keys %bytes;
  return $bytes{$top} + grep { @$_ > 2 } values %visitors;
}

package Account {
  sub new { my ($class, %fields) = @_; bless { balance => 0, %fields }, $class }
  sub fee { 1 }
  sub add {
    my ($self, $amount) = @_;
    die { short => -$amount } if $self->{balance} + $amount < 0;
    $self->{balance} += $amount - $self->fee;
  }
}

package Savings {
  our @ISA = 'Account';
  sub fee { $_[0]->SUPER::fee() + ($_[0]{balance} < 100) }
}

sub accounts {
  my @all = map { ($_ % 3 ? 'Account' : 'Savings')->new(name => word()) } 1 .. 200;
  my $total = 0;
  eval { $all[ rand @all ]->add(int(rand 300) - 100); 1 } or $total += $@->{short} for 1 .. 5000;
  $total += unpack '%16C*', pack 'A8 l', @$_{qw(name balance)} for @all;
  return $total;
}

sub expression {
  my $depth = shift or return rand() < 0.5 ? '$x' : int rand 99;
  return '(' . expression($depth - 1) . (qw(+ - * | ^))[ rand 5 ] . expression($depth - 1) . ') % 1009';
}

sub compiler {
  my $total = 0;
  for (1 .. 60) {
    my $function = eval 'sub { my $x = shift; ' . expression(5) . ' }' or die $@;
    $total += $function->($_) for 1 .. 20;
  }
  return $total;
}

print join(' ', logs(), accounts(), compiler()), "\n" for 1 .. $rounds;
