// NVRTC, by way of the system's C++ compiler. A misaligned access or a division by zero traps.
#include "stand_in.h"

#include <algorithm>
#include <cstdio>
#include <unistd.h>

using std::string;

struct _nvrtcProgram {
    string source, log, binary;
};

namespace {

constexpr int ARCHS[] = {75, 80, 86, 89, 90};
constexpr size_t NOWHERE = string::npos;

// An `asm` statement becomes a call of ptx, with an Operand for each constraint.
string call_for(const string &statement) {
    string call = "ptx(";
    bool in_text = true;
    for (size_t i = 0; i < statement.size(); i++) {
        size_t end = statement[i] == '"' ? statement.find('"', i + 1) + 1 : i + 1;
        string token = statement.substr(i, end - i);
        if (token == "\"memory\"") return call.substr(0, call.rfind(',')) + ");";
        bool starts_list = !statement.compare(i, 3, ": \"");
        in_text &= !starts_list;
        bool is_constraint = !in_text && token[0] == '"';
        call += is_constraint ? "Operand(" + token + ", " : starts_list ? "," : token;
        i = end - !is_constraint;
    }
    return call;
}

// Replaces each stretch from `start` to `end`, both included, by what `make` gives for all after the start.
template <class Make> void replace(string &text, const string &start, const string &end, Make make) {
    for (size_t at = 0; (at = text.find(start, at)) != NOWHERE;) {
        size_t first = at + start.size(), stop = text.find(end, first) + end.size();
        string made = make(text.substr(first, stop - first));
        text.replace(at, stop - at, made);
        at += made.size();
    }
}

string plain_source(string source) {
    replace(source, "asm volatile(", ");", call_for);
    replace(source, "__shared__ __align__(16) char scratch[", ";", [](const string &bytes) {
        return "char *scratch = machine->shared(" + std::to_string(atoi(bytes.c_str())) + ");";
    });
    replace(source, "__launch_bounds__(", "\n#undef", [](const string &rest) {
        return "__launch_bounds__(" + rest.substr(0, rest.rfind('#')) + "ENTRY(KERNEL, " +
               std::to_string(atoi(rest.c_str())) + ")\n#undef";
    });
    return source;
}

string write_new(string path, const string &text) {
    int file = mkstemp(path.data());
    REQUIRE(write(file, text.data(), text.size()) == (ssize_t)text.size());
    return close(file), path;
}

string read_all(FILE *file) {
    string text;
    char piece[4096];
    while (size_t size = file ? fread(piece, 1, sizeof piece, file) : 0) text.append(piece, size);
    return text;
}

// Empty if it does not compile.
string library_from(const string &source, string &log) {
    string path = write_new((getenv("TMPDIR") ?: "/tmp") + string("/stand_in_XXXXXX"), source);
    string command = "'" COMPILER
                     "' -std=c++17 -w -shared -nostdlib -fPIC -pipe -fno-exceptions -ffp-contract=off"
                     " -fno-strict-aliasing -fsanitize=alignment,integer-divide-by-zero"
                     " -fsanitize-undefined-trap-on-error $STAND_IN_FLAGS -include '" HERE "/language.h'"
                     " -x c++ '" +
                     path + "' -o '" + path + ".so' -lm 2>&1";
    FILE *pipe = popen(command.c_str(), "r");
    log = read_all(pipe);
    pclose(pipe);
    FILE *file = fopen((path + ".so").c_str(), "rb");
    string library = read_all(file);
    if (file) fclose(file);
    unlink(path.c_str()), unlink((path + ".so").c_str());
    return library;
}

nvrtcResult measure(const string &text, size_t *size) { return *size = text.size() + 1, NVRTC_SUCCESS; }
nvrtcResult get(const string &text, char *out) {
    return memcpy(out, text.c_str(), text.size() + 1), NVRTC_SUCCESS;
}

const string &binary_of(nvrtcProgram program, bool is_ptx) {
    REQUIRE(!program->binary.empty() && ((const Header *)program->binary.data())->is_ptx == is_ptx);
    return program->binary;
}

int failure_of(const char *name) { return Call(name, false).failure; }

} // namespace

nvrtcResult nvrtcVersion(int *major, int *minor) { return *major = 13, *minor = 0, NVRTC_SUCCESS; }
nvrtcResult nvrtcGetNumSupportedArchs(int *count) { return *count = std::size(ARCHS), NVRTC_SUCCESS; }
nvrtcResult nvrtcGetSupportedArchs(int *archs) { return memcpy(archs, ARCHS, sizeof ARCHS), NVRTC_SUCCESS; }

nvrtcResult nvrtcCreateProgram(nvrtcProgram *program, const char *source, const char *, int,
                               const char *const *, const char *const *) {
    BEGIN(nvrtcResult, false);
    return *program = new _nvrtcProgram{source, "", ""}, NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram *program) {
    return delete *program, *program = nullptr, NVRTC_SUCCESS;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char *const *options) {
    Header header;
    string others;
    for (int i = 0; i < count; i++) {
        header.is_ptx |= sscanf(options[i], "-arch=compute_%d", &header.arch);
        if (sscanf(options[i], "-arch=sm_%d", &header.arch) < 1) others += options[i] + string(" ");
    }
    REQUIRE(std::count(ARCHS, std::end(ARCHS), header.arch));
    REQUIRE(others.find("--fmad=false") != NOWHERE); // as the compiler here is told
    if (const char *folder = getenv("STAND_IN_SOURCES"))
        write_new(folder + string("/XXXXXX"), "// " + others + "\n" + program->source);

    bool is_dry = setting("STAND_IN_DRY", 0);
    string spoiled = failure_of(__func__) ? "#error the stand-in was told to fail\n" : "";
    string library = is_dry ? "" : library_from(spoiled + plain_source(program->source), program->log);
    if (library.empty() && !is_dry) return NVRTC_ERROR_COMPILATION;
    header.size = library.size();
    program->binary = string((const char *)&header, sizeof header) + library;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram p, size_t *size) { return measure(p->log, size); }
nvrtcResult nvrtcGetProgramLog(nvrtcProgram p, char *log) { return get(p->log, log); }
nvrtcResult nvrtcGetCUBINSize(nvrtcProgram p, size_t *size) { return measure(binary_of(p, false), size); }
nvrtcResult nvrtcGetCUBIN(nvrtcProgram p, char *cubin) { return get(binary_of(p, false), cubin); }
nvrtcResult nvrtcGetPTXSize(nvrtcProgram p, size_t *size) { return measure(binary_of(p, true), size); }
nvrtcResult nvrtcGetPTX(nvrtcProgram p, char *ptx) { return get(binary_of(p, true), ptx); }
