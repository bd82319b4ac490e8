-- Asks the walltime service about a job. Written by `walltime setup`: edits here will be lost.
--
-- This file returns one function. Call it through pcall, after your own rules:
--   pcall(walltime, job_desc)            in slurm_job_submit
--   pcall(walltime, job_desc, job_rec)   in slurm_job_modify
-- It holds no policy. Unless a whole, valid reply comes in time, the job is left as it was, but for
-- a TimeMin that would hang slurmctld, and its owner's WALLTIME_WISH, which goes into its comment.

local SOCKET = "@SOCKET@"
local DEADLINE_S = 0.020
local FAILURES_BEFORE_PAUSE, PAUSE_S = 3, 10
local MAX_VALUE_BYTES, MAX_TEXT_BYTES, SCRIPT_HEAD_BYTES = 16384, 16384, 4096
local MAX_COMMENT_BYTES = 1024  -- Slurm refuses a job with a longer one
local LONGEST_DELAY_S = 120
local NO_VAL = 4294967294

local FIELDS = {
    "user_name", "account", "default_account", "partition", "qos", "default_qos", "name",
    "work_dir", "comment", "time_limit", "time_min", "min_cpus", "min_nodes", "num_tasks",
    "min_mem_per_node", "min_mem_per_cpu", "mem_per_tres", "tres_per_job", "tres_per_node",
    "tres_per_task", "ntasks_per_tres", "cpus_per_task", "array_inx", "het_job_offset", "cron_job",
    "reservation", "immediate", "max_nodes", "dependency", "priority", "begin_time",
}

local has_socket, socket = pcall(require, "socket")
local has_unix, unix = pcall(require, "socket.unix")
if not (has_socket and has_unix) then
    slurm.log_info("walltime: lua-socket is missing, so jobs are left unchanged")
    return function() end
end

local failures_in_a_row, paused_at = 0, nil
local unreported_failures, last_call_s = 0, nil  -- go to the service's metrics with the next call

local function encode(question)
    question.failures, question.last_call_s = unreported_failures, last_call_s
    local parts = {}
    for key, value in pairs(question) do
        parts[#parts + 1] = key .. "\0" .. tostring(value):sub(1, MAX_VALUE_BYTES) .. "\0"
    end
    local body = table.concat(parts)
    return string.format("WT1 %7d\n", #body) .. body
end

-- Every read has a fixed size, so that no stream of garbage can outlast the deadline.
local function exchange(connection, message, started)
    local function in_time(operation, argument)
        local left = math.min(started + DEADLINE_S - socket.gettime(), DEADLINE_S)
        assert(left > 0, "timeout")
        connection:settimeout(left, "t")
        return assert(connection[operation](connection, argument))
    end
    in_time("connect", SOCKET)
    in_time("send", message)
    local action, amount, size = in_time("receive", 23):match("^WT1 (%a+) +(%d+) +(%d+)\n$")
    amount, size = tonumber(amount or ""), tonumber(size or "")
    assert(size and size <= MAX_TEXT_BYTES, "bad reply")
    local text = size > 0 and in_time("receive", size) or ""
    assert(not text:gsub("\n", ""):find("%c"), "bad reply")
    return { action = action, amount = amount, text = text }
end

local function ask(question)
    local started = socket.gettime()
    if paused_at and math.abs(started - paused_at) < PAUSE_S then
        return nil
    end
    local connection = assert(unix())
    local answered, reply = pcall(exchange, connection, encode(question), started)
    connection:close()
    if answered then
        failures_in_a_row, paused_at, unreported_failures = 0, nil, 0
        last_call_s = socket.gettime() - started
        return reply.action ~= "none" and reply or nil
    end
    failures_in_a_row, unreported_failures = failures_in_a_row + 1, unreported_failures + 1
    if failures_in_a_row >= FAILURES_BEFORE_PAUSE then
        paused_at = started
    end
    if failures_in_a_row == FAILURES_BEFORE_PAUSE then
        slurm.log_info("walltime: no answer at %s (%s); jobs are left unchanged", SOCKET, reply)
    end
end

local function say(text)
    if text ~= "" then
        slurm.log_user("%s", text)
    end
end

local function has_time_min(job)
    return job.time_min ~= NO_VAL and job.time_min > 0
end

-- The service keeps this file while time_min_as_soft_limit is on. With that option, backfilling a
-- job that has a TimeMin and no time limit hangs slurmctld. Returns its text, or nil.
local function read_option_file()
    local file = io.open(SOCKET .. ".soft-limits")
    if not file then
        return nil
    end
    local text = file:read("*a")
    file:close()
    return text
end

-- The rest of the line that begins with this name, or nil. option_file.py describes the lines.
local function facts_of(name, option_file)
    local _, last = option_file:find("\n" .. name .. ":", 1, true)
    return last and option_file:match("^ ?([^\n]*)", last + 1)
end

-- Whether Slurm is sure to fill in the time limit of a job that has none.
local function is_given_a_limit(job, option_file)
    local account = (job.account or job.default_account or ""):lower()
    local user = "user " .. (job.user_name or "") .. " in " .. account
    local partitions = job.partition or facts_of("default partition", option_file) or ""
    local is_moved = job.reservation and not job.partition  -- to the reservation's partition
    local each_has_default = partitions ~= ""
    for partition in partitions:gmatch("[^,]+") do
        local of_user = facts_of(user .. " on " .. partition, option_file)
            or facts_of(user, option_file)
            or facts_of("other users", option_file)
            or ""
        local place = is_moved and "any partition" or "partition " .. partition
        local of_partition = facts_of(place, option_file) or ""
        local facts = of_user .. of_partition
        if job.qos then  -- in place of the user's default QOS
            local of_qos = facts_of("QOS " .. job.qos:lower(), option_file) or ""
            facts = of_user:match("[^|]*") .. of_qos .. of_partition
        end
        if facts:find("%+wall") or (facts:find("%+minutes") and facts:find("%+deny")) then
            return true
        end
        each_has_default = each_has_default and facts:find("%+default") ~= nil
    end
    return each_has_default
end

local function prevent_hang(job)
    local option_file = job.time_limit == NO_VAL and read_option_file()
    if not option_file or is_given_a_limit(job, option_file) then
        return
    end
    if has_time_min(job) then
        say("walltime: --time-min is ignored, since this job has no --time")
    end
    job.time_min = 0  -- also if it is unset, or Slurm would give one to a job that has a deadline
end

local function asks_for(job, wish)
    return (job.comment or ""):lower():find("walltime=[^%s;]*" .. wish) ~= nil
end

-- Workflow engines keep --comment to themselves, so their users set a variable. The service sees
-- only the comment of a job in the queue, so the wish is added there. Returns it if it was.
local function adopt_wish(job)
    local wish = (job.environment.WALLTIME_WISH or ""):match("^%s*([%w:,.]+)%s*$")
    if not wish or asks_for(job, "auto") or asks_for(job, "off") or asks_for(job, "explain") then
        return nil
    end
    local comment = "walltime=" .. wish
    if (job.comment or "") ~= "" then
        comment = job.comment .. " " .. comment
    end
    if #comment > MAX_COMMENT_BYTES then
        return nil
    end
    job.comment = comment
    return wish
end

-- Whatever the reply says, only a job that asked gets a limit, and only one that Slurm accepts.
local function may_set_limit(job, minutes)
    return asks_for(job, "auto")
        and minutes >= 1
        and minutes <= job.time_limit
        and (job.time_min == NO_VAL or minutes >= job.time_min)
end

local function submit(job)
    prevent_hang(job)
    local question = { event = "submit" }
    local script = job.script
    if script then  -- Slurm logs a complaint if the environment of any other job is read
        question.script = script:sub(1, SCRIPT_HEAD_BYTES)
        question.advice = job.environment.WALLTIME_ADVICE
        question.signal = job.environment.SBATCH_SIGNAL
        question.wish = adopt_wish(job)
    end
    for _, field in ipairs(FIELDS) do
        question[field] = job[field]
    end
    local reply = ask(question)
    if not reply or (reply.action == "time" and not may_set_limit(job, reply.amount)) then
        if asks_for(job, "auto") and not question.wish then  -- an engine may be reading
            say("walltime: walltime=auto left the time limit as it is: the service gave no answer")
        end
        return
    end
    say(reply.text)
    if reply.action == "time" then
        job.time_limit = reply.amount
    elseif reply.action == "drop" then
        job.time_min = 0
    elseif reply.action == "wait" and has_time_min(job) then
        local earliest = os.time() + math.min(reply.amount, LONGEST_DELAY_S)
        job.begin_time = math.max(job.begin_time, earliest)
    end
end

local function modify(change, job)
    local gets_no_limit = job.time_limit == NO_VAL and change.time_limit == NO_VAL
    if gets_no_limit and has_time_min(change) and read_option_file() then
        change.time_min = 0
        return say("walltime: TimeMin is ignored, since this job has no time limit")
    end
    local only_clears = change.time_min == 0 and change.time_limit == NO_VAL
    if only_clears or not (has_time_min(job) or has_time_min(change)) then
        return
    end
    local reply = ask({
        event = "modify",
        family = (job.array_job_id or 0) > 0 and job.array_job_id or job.job_id,
        time_min = job.time_min,
        time_limit = job.time_limit,
        partition = job.partition,
        new_time_min = change.time_min,
        new_time_limit = change.time_limit,
        moves = change.partition or change.qos or change.account or change.reservation,
    })
    if not reply then
        return
    end
    say(reply.text)
    if reply.action == "drop" then
        change.time_min = 0
    elseif reply.action == "same" then
        change.time_min = NO_VAL
    end
end

return function(job_desc, job_rec)
    if job_rec then
        modify(job_desc, job_rec)
    else
        submit(job_desc)
    end
end
