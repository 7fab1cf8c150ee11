-- One step of an LSTM or of a GRU. A state is a list here: the hidden vector, then an LSTM's memory.

local check = require("luagrad.check")
local errors = require("luagrad.errors")
local lg = require("luagrad")
local lists = require("luagrad.lists")
local module = require("luagrad.nn.module")
local options = require("luagrad.options")
local parameters = require("luagrad.nn.parameters")
local sequences = require("luagrad.nn.layers.sequences")

local cells = {}

---@class luagrad.CellKind
---@field gates integer
---@field step fun(from_input: luagrad.Tensor, from_hidden: luagrad.Tensor, state: luagrad.Tensor[]): luagrad.Tensor[]

---@type luagrad.CellKind
cells.lstm = {
  gates = 4,
  step = function(from_input, from_hidden, state)
    local admit, keep, candidate, emit = unpack((from_input + from_hidden):chunk(4, -1))
    local memory = keep:sigmoid() * state[2] + admit:sigmoid() * candidate:tanh()
    return { emit:sigmoid() * memory:tanh(), memory }
  end,
}

---@type luagrad.CellKind
cells.gru = {
  gates = 3,
  step = function(from_input, from_hidden, state)
    local x, h = from_input:chunk(3, -1), from_hidden:chunk(3, -1)
    local reset, keep = (x[1] + h[1]):sigmoid(), (x[2] + h[2]):sigmoid()
    local candidate = (x[3] + reset * h[3]):tanh()
    return { candidate + keep * (state[1] - candidate) }
  end,
}

---Checks the sizes of a cell or of a layer, and keeps them with its kind.
---@param kind luagrad.CellKind
function cells.set_up(self, kind, inputs, hidden, proj_size)
  self.input_size = check.positive_count(inputs, "the number of inputs")
  self.hidden_size = check.positive_count(hidden, "the hidden size")
  self.proj_size = proj_size and proj_size > 0 and proj_size or nil
  self._kind, self._arguments = kind, inputs .. ", " .. hidden
  self._state_sizes = { self.proj_size or hidden, kind == cells.lstm and hidden or nil }
end

---Adds the parameters of one cell, under PyTorch's keys with `suffix` after each.
function cells.add_parameters(self, suffix, inputs, has_bias)
  local hidden, rows = self.hidden_size, self._kind.gates * self.hidden_size
  self["weight_ih" .. suffix] = parameters.uniform({ rows, inputs }, hidden)
  self["weight_hh" .. suffix] = parameters.uniform({ rows, self._state_sizes[1] }, hidden)
  self["bias_ih" .. suffix] = has_bias and parameters.uniform({ rows }, hidden) or nil
  self["bias_hh" .. suffix] = has_bias and parameters.uniform({ rows }, hidden) or nil
  self["weight_hr" .. suffix] = self.proj_size and parameters.uniform({ self.proj_size, hidden }, hidden)
end

---The input's part in the gates, which does not depend on the state.
---@return luagrad.Tensor
function cells.from_input(self, suffix, x)
  return x:linear(self["weight_ih" .. suffix], { bias = self["bias_ih" .. suffix] })
end

---The next state.
---@return luagrad.Tensor[]
function cells.advance(self, suffix, from_input, state)
  local from_hidden = state[1]:linear(self["weight_hh" .. suffix], { bias = self["bias_hh" .. suffix] })
  local next_state = self._kind.step(from_input, from_hidden, state)
  return self.proj_size and { next_state[1]:linear(self["weight_hr" .. suffix]), next_state[2] } or next_state
end

local STATE_NAMES = { "the hidden state", "the cell state" }

---The state that a user gave, or zeros. `leading` is the shape of each of its tensors, less the last dim.
---@param weight luagrad.Tensor has the dtype and the device for the zeros
---@return luagrad.Tensor[]
function cells.read_state(self, given, leading, weight)
  local is_pair = #self._state_sizes == 2
  if is_pair and type(given) ~= "nil" and (type(given) ~= "table" or #given ~= 2) then
    errors.raise("the state must be a list of two tensors, { h, c }, not %s", check.show(given))
  end
  return lists.map(self._state_sizes, function(size, i)
    local shape = lists.join(leading, { size })
    if type(given) == "nil" then
      return lg.zeros(shape, { dtype = weight.dtype, device = weight.device })
    end
    return check.shaped((is_pair and given or { given })[i], shape, STATE_NAMES[i])
  end)
end

local cell_options = options.define({ bias = { check.boolean, true } })

local function step_once(self, x, given)
  local shape = sequences.check_features(x, 2, self.input_size, "the input")
  local state = cells.read_state(self, given, lists.slice(shape, 1, #shape - 1), self.weight_hh)
  return unpack(cells.advance(self, "", cells.from_input(self, "", x), state))
end

---One step of an LSTM. Call it as `h, c = cell(x, { h, c })` on `{ batch, inputs }` or `{ inputs }`. The state is zeros
---by default.
---```lua
---local cell = nn.LSTMCell(3, 5)
---local h, c = cell(lg.ones(2, 3))
---h, c = cell(lg.ones(2, 3), { h, c })
---h.shape, c.shape --> {2, 5}, {2, 5}
---```
local LSTMCell = module.layer("LSTMCell")

---@param inputs integer
---@param hidden integer
---@param opts? { bias: boolean? } true by default
function LSTMCell:init(inputs, hidden, opts)
  cells.set_up(self, cells.lstm, inputs, hidden)
  cells.add_parameters(self, "", inputs, cell_options(opts).bias)
end

LSTMCell.forward = step_once

---One step of a GRU. Call it as `h = cell(x, h)` on `{ batch, inputs }` or `{ inputs }`. The state is zeros by default.
---```lua
---local cell = nn.GRUCell(3, 5)
---cell(lg.ones(2, 3), cell(lg.ones(2, 3))).shape --> {2, 5}
---```
local GRUCell = module.layer("GRUCell")

---@param inputs integer
---@param hidden integer
---@param opts? { bias: boolean? } true by default
function GRUCell:init(inputs, hidden, opts)
  cells.set_up(self, cells.gru, inputs, hidden)
  cells.add_parameters(self, "", inputs, cell_options(opts).bias)
end

GRUCell.forward = step_once

cells.LSTMCell, cells.GRUCell = LSTMCell, GRUCell

return cells
