-- Runs `luagrad` on a pseudo-terminal of 80 by 24, as its controlling terminal, so that Ctrl-C is a real signal.

local ffi = require("ffi")
local system = require("spec.support.system")

ffi.cdef([[
  int pty_open(int) asm("posix_openpt");
  int pty_unlock(int) asm("unlockpt");
  const char *pty_name(int) asm("ptsname");
  int pty_poll(void *, unsigned long, int) asm("poll");
  long pty_read(int, void *, size_t) asm("read");
  long pty_write(int, const void *, size_t) asm("write");
  int pty_close(int) asm("close");
]])

local C = ffi.C
local OPEN_FLAGS, PATIENCE_MS = 0x80102, 30000 -- O_RDWR | O_NOCTTY | O_CLOEXEC
local Poll = ffi.typeof("struct { int descriptor; short events, returned; }")

local Pty = {}
Pty.__index = Pty

---Waits for `text`, and returns what came before it.
function Pty:expect(text)
  local buffer = ffi.new("char[4096]")
  while not self.unread:find(text, 1, true) do
    local count = C.pty_poll(Poll(self.master, 1), 1, PATIENCE_MS) > 0 and C.pty_read(self.master, buffer, 4096) or 0
    assert(count > 0, ("%q never came, after %q"):format(text, self.unread))
    self.unread = self.unread .. ffi.string(buffer, count):gsub("\r", "")
  end
  local first, last = self.unread:find(text, 1, true)
  local before = self.unread:sub(1, first - 1)
  self.unread = self.unread:sub(last + 1)
  return before
end

function Pty:type(keys)
  assert(C.pty_write(self.master, keys, #keys) == #keys)
end

---Waits for a prompt of libedit, and returns what was printed since it last read a line.
function Pty:answer()
  self:expect("\27[?2004l")
  local printed = self:expect("\27[?2004h")
  self:expect("> ")
  return (printed:gsub("\n$", ""))
end

---Types the keys and Enter, and returns the answer.
function Pty:enter(keys)
  self:type(keys .. "\r")
  return self:answer()
end

---Waits for the process to end, and returns its exit code.
function Pty:wait()
  local code = self.process:read("*n")
  self:close()
  return code
end

---Hangs up, which ends the process.
function Pty:close()
  if io.type(self.process) == "file" then
    C.pty_close(self.master)
    self.process:close()
  end
end

---@param variables string settings for `env`
---@param arguments? string shell text
return function(variables, arguments)
  local master = C.pty_open(OPEN_FLAGS)
  assert(master >= 0 and C.pty_unlock(master) == 0, "cannot open a pseudo-terminal")
  local line = "exec 2>&-; (stty cols 80 rows 24; exec setsid -wc "
    .. "env -u NO_COLOR -u COLORTERM TERM=xterm %s %s %s) <>%s >&0 2>&0; echo $?"
  local process =
    assert(io.popen(line:format(variables, system.LUAGRAD, arguments or "", ffi.string(C.pty_name(master)))))
  return setmetatable({ master = master, process = process, unread = "" }, Pty)
end
