// kreg exec: becomes a program that runs on the drop-in libraries.
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <kreg/kreg.hpp>

#include "cli/commands.hpp"
#include "cli/dropins.hpp"

namespace kreg::cli {

ExitCode exec(const Options& options) {
  if (options.program.empty())
    throw Error(KREG_INVALID, "exec needs a program after two dashes: kreg exec -- PROGRAM ...");
  redirect_to_dropins(options.only);
  std::vector<const char*> arguments;
  for (const std::string& word : options.program) arguments.push_back(word.c_str());
  arguments.push_back(nullptr);
  execvp(arguments.front(), const_cast<char* const*>(arguments.data()));
  throw Error(KREG_INVALID, options.program.front() + ": " + std::strerror(errno));
}

}  // namespace kreg::cli
