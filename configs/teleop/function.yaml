# A Python function of your own. teleop=module:function is short for this.
name: function
