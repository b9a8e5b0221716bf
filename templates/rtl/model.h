// What cargo-leak asks of a compiled design. A harness implements it, and exports `leak_model`.
#pragma once

#include <cstddef>
#include <cstdint>

namespace leak {

class Model {
 public:
  virtual ~Model() = default;

  // All of the design's state is one block of memory.
  virtual std::uint8_t* state() = 0;
  virtual std::size_t size() const = 0;

  // Where a port (`p3`) or a variable of a scope lies in the state, or -1.
  virtual std::ptrdiff_t find(const char* scope, const char* name) const = 0;

  // Where a flop that was found is really stored: its own variable may only mirror that.
  virtual std::size_t storage(std::size_t flop) const = 0;

  // Follows changed inputs. False if the design called $finish, $stop or $fatal.
  // Throws if it cannot settle.
  virtual bool eval() = 0;

  // Recomputes all combinational logic, after a flop was written from outside.
  virtual void settle() = 0;

  // Where the design last asked to stop, as FILE:LINE.
  virtual const char* stopped_at() const = 0;

  // Copies the state out, or back in. Members that own heap memory are kept here, under the ticket.
  virtual std::size_t save(std::uint8_t* copy) = 0;
  virtual void restore(const std::uint8_t* copy, std::size_t ticket) = 0;
};

}  // namespace leak
