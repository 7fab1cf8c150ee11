-- Log-mel features: the power of each frame in bands of the mel scale, as logarithms that reach eight decades below the
-- greatest of the whole sound. A sound that is shorter than a window is first padded with silence.

local host = require("luagrad.host")
local lg = require("luagrad")

jit.off(true, true) -- for its closures over tensors: see "Compiled Lua" in docs/architecture.md

local features = {}

local LEAST_POWER, DECADES, HIGHEST_HERTZ = 1e-10, 8, 8000

-- Slaney's scale is linear up to 1 kHz, which is 15 mels, and above that takes 27 mels for a factor of 6.4.
local HIGHEST_MEL = 15 + 27 * math.log(HIGHEST_HERTZ / 1000) / math.log(6.4)

local function hertz_of(mel)
  return mel < 15 and mel * 1000 / 15 or 1000 * 6.4 ^ ((mel - 15) / 27)
end

local function matrix(rows, columns, device, value_at)
  local function element(i)
    return value_at(math.floor(i / columns), i % columns)
  end
  return host.tabulate(rows * columns, element, "float32", device):reshape(rows, columns)
end

-- Each band is a triangle of area 1, from the middle of one neighbour to that of the other.
local function mel_filters(config, bins, device)
  local step = HIGHEST_MEL / (config.bands + 1)
  return matrix(config.bands, bins, device, function(band, bin)
    local low, middle, high = hertz_of(band * step), hertz_of((band + 1) * step), hertz_of((band + 2) * step)
    local hertz = bin * config.rate / config.frame_size
    local height = math.min((hertz - low) / (middle - low), (high - hertz) / (high - middle))
    return math.max(0, height) * 2 / (high - low)
  end)
end

-- Half of a Fourier transform, under a Hann window. As a product it takes a fortieth of the smallest encoder's work.
local function waves(wave, size, bins, device)
  return matrix(bins, size, device, function(bin, i)
    return math.sin(math.pi * i / size) ^ 2 * wave(2 * math.pi * bin * i / size)
  end)
end

---@class luagrad.Analyzer
---@field package config luagrad.WhisperConfig
---@field package device luagrad.Device
---@field package logs luagrad.Jitted of a window's samples, and the greatest among its first frames
---@field package scaled luagrad.Jitted with zeros after those
local Analyzer = {}
Analyzer.__index = Analyzer

---How many frames a sound has, and a function that gives a window of them from one on, which counts from 0.
---@param sound luagrad.Sound
---@return integer frames, fun(first: integer): luagrad.Tensor window
function Analyzer:windows(sound)
  local hop, window, frame_size = self.config.hop, self.config.window, self.config.frame_size
  local length = math.max(sound.count, window * hop)
  local frames = math.floor(length / hop)
  local function logs_from(first)
    local samples = sound:piece(first * hop - frame_size / 2, (window - 1) * hop + frame_size, length, self.device)
    local count = host.to_tensor(math.min(window, frames - first), "int32", self.device)
    return count, self.logs(samples, count)
  end
  local first_count, first_logs, first_peak = logs_from(0)
  local peak = first_peak:item()
  for first = window, frames - 1, window do
    peak = math.max(peak, select(3, logs_from(first)):item())
  end
  return frames,
    function(first)
      local count, logs = first_count, first_logs
      if first > 0 then
        count, logs = logs_from(first)
      end
      return self.scaled(logs, count, host.to_tensor(peak, "float32", self.device))
    end
end

---@param config luagrad.WhisperConfig
---@param device luagrad.Device
---@return luagrad.Analyzer
function features.analyzer(config, device)
  local size, bins = config.frame_size, config.frame_size / 2 + 1
  local cosines, sines = waves(math.cos, size, bins, device), waves(math.sin, size, bins, device)
  local filters, places = mel_filters(config, bins, device), lg.range(1, config.window, 1, { device = device })
  local self = { config = config, device = device }
  self.logs = lg.jit(function(samples, count)
    local frames = samples:unfold(1, size, config.hop)
    local power = frames:linear(cosines):square() + frames:linear(sines):square()
    local logs = filters:linear(power):maximum(LEAST_POWER):log10()
    return logs, places:le(count):where(logs, -math.huge):max()
  end)
  self.scaled = lg.jit(function(logs, count, peak)
    return places:le(count):where((logs:maximum(peak - DECADES) + 4) / 4, 0)
  end)
  return setmetatable(self, Analyzer)
end

return features
